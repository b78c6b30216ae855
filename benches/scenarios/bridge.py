"""What another revision or stdio on the server's side adds to a small call."""

from contextlib import ExitStack

from harness import mcp, nginx
from harness.bench import Bench
from harness.compare import alternate, calls
from harness.gateway import Gateway, basic_policy, server_table, stdio_command, url
from harness.mcp import ERAS, LEGACY, STATELESS
from harness.report import Comparison, Table, target

TOOLS = [mcp.tool(mcp.TOOL)]


def run(bench: Bench) -> Table:
    table = Comparison()
    for own, other in [(STATELESS, LEGACY), (LEGACY, STATELESS)]:
        with ExitStack() as running:
            ports = {
                revision: running.enter_context(nginx.backend_of_revision(bench, revision)).port
                for revision in ERAS
            }
            servers = {
                f"{own}, HTTP": tracker(own, url=url(ports[own])),
                f"{other}, HTTP": tracker(other, url=url(ports[other])),
                f"{own}, stdio": tracker(own, command=stdio_command(bench, own, TOOLS)),
                f"{other}, stdio": tracker(other, command=stdio_command(bench, other, TOOLS)),
            }
            gateways = [Gateway(bench, server, basic_policy()) for server in servers.values()]
            loads = [running.enter_context(calls(g, mcp.call(revision=own))) for g in gateways]
            plain, *others = alternate(bench, *loads)
        first, *labels = (f"{own} to {label}" for label in servers)
        table.row(first, plain, plain)
        for label, figures in zip(labels, others, strict=True):
            goal = target("≤ 1.5×", figures.cpu_per_call <= 1.5 * plain.cpu_per_call)
            table.row(label, figures, plain, goal)
    return table


def tracker(revision: str, **keys: object) -> str:
    return server_table("tracker", path="/mcp", era=ERAS[revision], **keys)
