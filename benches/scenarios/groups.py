"""What a caller's groups add to a small call."""

from harness.bench import Bench
from harness.compare import compare, mcpgate
from harness.mcp import Workload
from harness.report import Comparison, Table, target

COUNT = 500
# The group that the rule allows comes after these, also when sorted, so a scan would pass them all.
OTHERS = [f"department{n}" for n in range(1, COUNT)]


def run(bench: Bench) -> Table:
    one, many = compare(bench, Workload(), mcpgate(), mcpgate(other_groups=OTHERS))
    goal = target("≤ 1.05×", many.cpu_per_call <= 1.05 * one.cpu_per_call)
    table = Comparison()
    table.row("1 group", one, one)
    table.row(f"{COUNT} groups", many, one, goal)
    return table
