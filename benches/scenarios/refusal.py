"""What a forged token and a spent rate cost, against a call that is served."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from harness import client, mcp, nginx
from harness.bench import Bench
from harness.compare import alternate, calls, plain_nginx
from harness.gateway import Gateway, basic_policy, limit
from harness.load import Load
from harness.report import Comparison, Table, at_most

SCARCE_TOOL = "export_archive"
WORKLOAD = mcp.Workload(tools=[mcp.tool(mcp.TOOL), mcp.tool(SCARCE_TOOL)])
POLICY = basic_policy() + limit(tools=[SCARCE_TOOL], per=["user", "tool"], rate="1/day")


def run(bench: Bench) -> Table:
    with (
        nginx.backend(bench, WORKLOAD) as backend,
        plain_nginx(bench, WORKLOAD, backend) as first,
        loads(Gateway(bench, backend, POLICY)) as others,
    ):
        plain, served, forged, limited = alternate(bench, first, *others)
    table = Comparison()
    table.row("nginx, served", plain, served)
    table.row("mcpgate, served", served, served)
    for label, figures in [("401 for a forged token", forged), ("429", limited)]:
        goal = at_most(0.5, "CPU", figures.cpu_per_call, served.cpu_per_call)
        table.row(f"mcpgate, {label}", figures, served, goal)
    return table


@contextmanager
def loads(gateway: Gateway) -> Iterator[list[Load]]:
    """Starts a gateway with `POLICY`, for calls that get a 200, a 401 and a 429."""
    with calls(gateway, mcp.call()) as served:
        token = served.requests[0].headers["Authorization"].removeprefix("Bearer ")
        # Only the seal is wrong, so that the gateway has to decrypt it to find out.
        forged = mcp.call().signed(token[:-16] + "A" * 16)
        scarce = mcp.call(SCARCE_TOOL).signed(token)
        client.check(served.server, scarce, served.expected)
        yield [
            served,
            replace(served, requests=[forged], expected=b"token is not valid", status=401),
            replace(served, requests=[scarce], expected=b"retryAfterMs", status=429),
        ]
