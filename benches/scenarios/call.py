"""A small tools/call."""

from harness import mcp
from harness.bench import Bench
from harness.compare import compare, mcpgate, plain_nginx
from harness.mcp import LEGACY, STATELESS, Workload
from harness.report import MIB, Comparison, Table, target

VARIANTS = {
    f"{LEGACY}, JSON": Workload(mcp.call(revision=LEGACY), mcp.result(revision=LEGACY)),
    f"{STATELESS}, SSE": Workload(answer=mcp.event(mcp.result()), is_stream=True),
}


def run(bench: Bench) -> Table:
    table = Comparison()
    plain, gateway = compare(bench, Workload(), plain_nginx, mcpgate())
    cpu = target("≤ 2×", gateway.cpu_per_call <= 2 * plain.cpu_per_call)
    memory = target("≤ 40 MiB", gateway.peak_bytes <= 40 * MIB)
    table.pair(f"{STATELESS}, JSON", plain, gateway, cpu, memory)
    for label, workload in VARIANTS.items():
        plain, gateway = compare(bench, workload, plain_nginx, mcpgate())
        table.pair(label, plain, gateway)
    return table
