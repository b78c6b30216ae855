"""One connection, and one call at a time."""

from contextlib import AbstractContextManager, nullcontext

from harness.bench import Bench, Failure
from harness.compare import compare, mcpgate, plain_nginx
from harness.load import Load
from harness.mcp import Workload
from harness.process import Server
from harness.report import Table, at_most, duration


def run(bench: Bench) -> Table:
    direct, plain, gateway = compare(
        bench, Workload(connections=1), no_proxy, plain_nginx, mcpgate()
    )
    by_nginx, by_gateway = (
        each.median_seconds - direct.median_seconds for each in (plain, gateway)
    )
    if by_nginx <= 0:
        raise Failure("calls were no slower through nginx than without it; the cores are not idle")
    table = Table("", "Median", "p99", "Added", "Ratio", "Target")
    ratio, goal = f"{by_gateway / by_nginx:.2f}×", at_most(1.5, "added", by_gateway, by_nginx)
    for label, figures, *rest in [
        ("No proxy", direct, "", "", ""),
        ("nginx", plain, duration(by_nginx), "", ""),
        ("mcpgate", gateway, duration(by_gateway), ratio, goal),
    ]:
        table.add(label, duration(figures.median_seconds), duration(figures.p99_seconds), *rest)
    return table


def no_proxy(_bench: Bench, workload: Workload, backend: Server) -> AbstractContextManager[Load]:
    return nullcontext(Load(backend, [workload.request], workload.answer, workload.connections))
