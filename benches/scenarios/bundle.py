"""What a bundle and pins add to a small call."""

from harness import mcp, nginx
from harness.bench import Bench, Failure
from harness.compare import alternate, calls
from harness.gateway import Gateway, basic_policy, server_table, url
from harness.mcp import ERAS, TOOL
from harness.report import Comparison, Table, target


def run(bench: Bench) -> Table:
    table = Comparison()
    for revision, era in ERAS.items():
        with nginx.backend_of_revision(bench, revision) as backend:
            keys = {"url": url(backend.port), "era": era}
            alone = server_table("tracker", path="/mcp", **keys)
            members = {name: server_table(name, path=False, **keys) for name in ("wiki", "tracker")}
            bundle = server_table("all", path="/mcp", bundle=list(members))
            direct, pinning, bundling = (
                Gateway(bench, servers, basic_policy())
                for servers in (alone, alone, bundle + "".join(members.values()))
            )
            pinning.command("pin")
            if TOOL not in (pinning.directory / "mcpgate.lock").read_text():
                raise Failure(f"`mcpgate pin` did not pin {TOOL}")
            with (
                calls(direct, mcp.call(revision=revision)) as first,
                calls(pinning, mcp.call(revision=revision)) as second,
                calls(bundling, mcp.call(f"tracker__{TOOL}", revision=revision)) as third,
            ):
                plain, pinned, bundled = alternate(bench, first, second, third)
        table.row(f"{revision}: plain", plain, plain)
        for label, figures in [("pinned", pinned), ("through a bundle", bundled)]:
            goal = target("< 1.10×", figures.cpu_per_call < 1.1 * plain.cpu_per_call)
            table.row(f"{revision}: {label}", figures, plain, goal)
    return table
