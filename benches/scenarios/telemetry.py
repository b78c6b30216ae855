"""What metrics and tracing add to a small call."""

import re

from harness import client, mcp, nginx, stub
from harness.bench import Bench, Failure
from harness.compare import alternate, calls
from harness.gateway import Gateway, basic_policy, url
from harness.process import HOST, free_port
from harness.report import Comparison, Table, target

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
SAMPLED = mcp.call().with_header("traceparent", f"00-{TRACE}-00f067aa0ba902b7-01")


def run(bench: Bench) -> Table:
    spans = []

    def collect(_path: str, body: bytes) -> bytes:
        # OTLP has the id in hex in JSON, and as it is in Protobuf.
        spans.append(body.count(TRACE.encode()) + body.count(bytes.fromhex(TRACE)))
        return b"{}"

    with nginx.backend(bench, mcp.Workload()) as backend, stub.serve(collect) as collector:
        port = free_port()
        quiet, passing, counting, tracing = (
            Gateway(bench, backend, basic_policy(), settings)
            for settings in (
                "",
                "",
                f'metrics.listen = "{HOST}:{port}"',
                f'tracing.endpoint = "{url(collector, "")}"',
            )
        )
        with (
            calls(counting, mcp.call()) as second,
            calls(quiet, mcp.call()) as first,
            calls(passing, SAMPLED) as third,
            calls(tracing, SAMPLED) as fourth,
        ):
            plain, counted, passed, traced = alternate(bench, first, second, third, fourth)
            if counted_calls(port) < counted.calls:
                raise Failure("the metrics have fewer calls than were made")
    if not any(spans):
        raise Failure("no span reached the collector")
    goal = target("< 1.03×", counted.cpu_per_call < 1.03 * plain.cpu_per_call)
    table = Comparison()
    table.row("Metrics and tracing off", plain, plain)
    table.row("Metrics on", counted, plain, goal)
    table.row("Tracing off, calls with a `traceparent`", passed, plain)
    table.row(f"Tracing on, every call sampled ({sum(spans):,} spans sent)", traced, plain)
    return table


def counted_calls(port: int) -> float:
    page = client.send(port, "/metrics", mcp.GET).body.decode()
    return sum(map(float, re.findall(r"^mcpgate_calls_total\{.*\} (\S+)", page, re.MULTILINE)))
