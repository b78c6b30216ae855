"""Streams of small events."""

from contextlib import ExitStack
from statistics import median

from harness import client, mcp, streams
from harness.bench import Bench
from harness.compare import Figures, alternate, compare, mcpgate, plain_nginx
from harness.load import Load
from harness.mcp import Workload
from harness.process import Server
from harness.report import Table, at_most, duration

DRIP, BURST, IN_STEP = 50, 1000, 100
CONNECTIONS = 32


def run(bench: Bench) -> Table:
    table = Table("", "CPU/event", "Ratio", "Events/s", "Delay", "Target")
    drip = Workload(mcp.call_with_progress("drip"), stream_of(DRIP), connections=CONNECTIONS)
    with ExitStack() as running:
        backend = running.enter_context(streams.backend(bench))
        client.send(backend.port, "/drip", mcp.Request({}, drip.answer))
        loads = [
            running.enter_context(start(bench, drip, backend)) for start in (plain_nginx, mcpgate())
        ]
        delays = [duration(delay(backend, load)) for load in loads]
        rows(table, f"{DRIP} events, one at a time", DRIP, alternate(bench, *loads), delays)
    burst = Workload(
        mcp.call_with_progress("burst"), stream_of(BURST), is_stream=True, connections=CONNECTIONS
    )
    figures = compare(bench, burst, plain_nginx, mcpgate())
    rows(table, f"{BURST:,} events at once", BURST, figures, ["", ""])
    return table


def progress(step: int) -> bytes:
    return mcp.notification("progress", progressToken=mcp.ID, progress=step)


def stream_of(events: int) -> bytes:
    return b"".join(map(mcp.event, [*map(progress, range(1, events)), mcp.result()]))


def delay(backend: Server, load: Load) -> float:
    """No event is sent before the last has arrived, so one that is held back ends the run."""
    request = mcp.call_with_progress("hold")
    request = request.with_header("Authorization", load.requests[0].headers["Authorization"])
    with streams.held(load.server, [request]) as stream:
        return median(streams.push(backend, stream, progress(step)) for step in range(IN_STEP))


def rows(table: Table, label: str, events: int, both: list[Figures], delays: list[str]) -> None:
    plain, gateway = (figures.cpu_per_call / events for figures in both)
    rates = [f"{figures.calls_per_second * events:,.0f}" for figures in both]
    ratio, goal = f"{gateway / plain:.2f}×", at_most(1.5, "CPU", gateway, plain)
    table.add(f"{label}: nginx", f"{plain * 1e6:.2f} µs", "", rates[0], delays[0], "")
    table.add(f"{label}: mcpgate", f"{gateway * 1e6:.2f} µs", ratio, rates[1], delays[1], goal)
