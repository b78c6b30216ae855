"""Many streams on which nothing happens, and small calls meanwhile."""

import resource
from functools import partial

from harness import mcp, seed, streams
from harness.bench import Bench, Failure
from harness.compare import WARM_UP_SECONDS, Contender, alternate, mcpgate, plain_nginx
from harness.mcp import Workload
from harness.report import Comparison, Table, at_most, target

STREAMS = 8000
FILES = 2 * STREAMS + 1000
SUBSCRIPTION = {"io.modelcontextprotocol/subscriptionId": mcp.ID}
FIRST = mcp.notification(
    "subscriptions/acknowledged", _meta=SUBSCRIPTION, notifications={"toolsListChanged": True}
)
LAST = mcp.notification("tools/list_changed", _meta=SUBSCRIPTION)


def run(bench: Bench) -> Table:
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < FILES:
        raise Failure(f"`idle` needs `ulimit -Hn` to be {FILES} or more")
    data = seed.of(bench, seed.Size(users=STREAMS // 10))
    requests = [mcp.listen().signed(token) for token in data.tokens()]
    table = Comparison()
    contenders: dict[str, Contender] = {
        "nginx": partial(plain_nginx, streams=STREAMS),
        "mcpgate": mcpgate(data=data.directory),
    }
    for name, start in contenders.items():
        with (
            streams.backend(bench) as backend,
            start(bench, Workload(), backend) as free,
            start(bench, Workload(), backend) as holding,
        ):
            # What any first call allocates does not count against the streams.
            holding.run(bench, WARM_UP_SECONDS)
            before = holding.server.process.resident_bytes()
            with streams.held(holding.server, requests) as opened:
                streams.push(backend, opened, FIRST)
                without, meanwhile = alternate(bench, free, holding)
                streams.push(backend, opened, LAST)
        each = (meanwhile.idle_bytes - before) / STREAMS / 1024
        goals = [
            target("≤ 40 KiB", each <= 40),
            at_most(1.1, "CPU", meanwhile.cpu_per_call, without.cpu_per_call),
        ]
        table.row(f"{name}, no streams", without, without)
        label = f"{name}, {STREAMS:,} streams of {each:.1f} KiB"
        table.row(label, meanwhile, without, *(goals if name == "mcpgate" else []))
    return table
