"""A small tools/call."""

from harness import mcp
from harness.bench import Bench
from harness.compare import Contender, compare, mcpgate, plain_nginx
from harness.mcp import LEGACY, STATELESS, Workload
from harness.report import Comparison, Table, at_most


def run(bench: Bench) -> Table:
    return in_every_form(bench, plain_nginx, mcpgate())


def in_every_form(bench: Bench, *contenders: Contender) -> Table:
    table = Comparison()
    for revision in (STATELESS, LEGACY):
        request, result = mcp.call(revision=revision), mcp.result(revision=revision)
        for form, workload in {
            "JSON": Workload(request, result),
            "SSE": Workload(request, mcp.event(result), is_stream=True),
        }.items():
            plain, gateway = compare(bench, workload, *contenders)
            cpu = at_most(1.5, "CPU", gateway.cpu_per_call, plain.cpu_per_call)
            p99 = at_most(1.5, "p99", gateway.p99_seconds, plain.p99_seconds)
            table.pair(f"{revision}, {form}", plain, gateway, cpu, p99)
    return table
