"""Large arguments and large results."""

from harness import mcp
from harness.bench import Bench
from harness.compare import compare, mcpgate, plain_nginx
from harness.mcp import Workload
from harness.report import MIB, Comparison, Table, at_most

# With 64, the calls still under way when a round ends would be a large share of its work.
FEW = 4


def run(bench: Bench) -> Table:
    medium = mcp.prose(64 << 10)
    workloads = {
        "64 KiB arguments": Workload(mcp.call(query=medium)),
        "4 MiB arguments": Workload(mcp.call(query=mcp.prose(4 * MIB)), connections=FEW),
        "64 KiB result": Workload(answer=mcp.result(medium)),
        "8 MiB result": Workload(answer=mcp.result(mcp.prose(8 * MIB)), connections=FEW),
    }
    table = Comparison()
    for label, workload in workloads.items():
        plain, gateway = compare(bench, workload, plain_nginx, mcpgate())
        in_flight = workload.connections * (len(workload.request.body) + len(workload.answer))
        growth = gateway.peak_bytes - gateway.idle_bytes
        table.pair(
            f"{label}, {workload.connections} connections",
            plain,
            gateway,
            at_most(2, "CPU", gateway.cpu_per_call, plain.cpu_per_call),
            at_most(2, f"memory {growth / in_flight:.1f}× the bodies,", growth, in_flight),
        )
    return table
