"""Searching a large audit trail."""

from functools import partial

from harness import mcp, nginx, seed
from harness.bench import Bench, Failure
from harness.gateway import Gateway, basic_policy
from harness.report import MIB, Table, duration, target
from harness.seed import RARE_CALLS, RARE_TOOL, RARE_USER, TOOLS
from harness.timing import timed

# How many events `mcpgate audit` prints by default.
PAGE = 100


def run(bench: Bench) -> Table:
    data = seed.of(bench, seed.Size(events=bench.events))
    size = sum(file.stat().st_size for file in data.directory.iterdir())
    table = Table(f"{bench.events:,} events, {size / MIB:,.0f} MiB", "Time", "Target")
    with nginx.backend(bench, mcp.Workload()) as backend:
        gateway = Gateway(bench, backend, basic_policy(), data=data.directory)
        with gateway.serve():
            for label, option, value, at_least in [
                ("one of many", "--user", seed.user(7), bench.events // data.size.users // 2),
                ("rare", "--user", RARE_USER, RARE_CALLS),
                ("absent", "--user", "nobody", 0),
                ("common", "--tool", TOOLS[0], bench.events // len(TOOLS) // 2),
                ("rare", "--tool", RARE_TOOL, RARE_CALLS),
                ("absent", "--tool", "no_such_tool", 0),
                ("early", "--request-id", data.request_id(0), 1),
            ]:
                act = partial(search, gateway, option, value, min(at_least, PAGE))
                seconds = timed(act, bench.rounds)
                table.add(
                    f"`audit {option}`, {label}", duration(seconds), target("< 1 s", seconds < 1)
                )
    return table


def search(gateway: Gateway, option: str, value: str, at_least: int) -> None:
    output = gateway.command("audit", option, value)
    rows = output.splitlines()[1:]
    if len(rows) < at_least or not all(value in row.split() for row in rows):
        raise Failure(f"`audit {option} {value}` should find {at_least}, but printed:\n{output}")
