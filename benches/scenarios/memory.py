"""The resident set: idle, after many calls, and over ten minutes of them."""

from harness import nginx
from harness.bench import Bench
from harness.compare import WARM_UP_SECONDS, mcpgate, plain_nginx
from harness.mcp import Workload
from harness.report import MIB, Table, at_most, target

SOAK_STEPS, STEP_SECONDS = 10, 60


def run(bench: Bench) -> Table:
    table = Table("", "MiB idle", "Calls", "MiB after", "peak", "Target")
    with nginx.backend(bench, Workload()) as backend:
        for name, start in [("nginx", plain_nginx), ("mcpgate", mcpgate())]:
            with start(bench, Workload(), backend) as load:
                idle = load.server.process.resident_bytes()
                rounds = [load.run(bench, WARM_UP_SECONDS, compare_bodies=True)]
                while (calls := sum(each.calls for each in rounds)) < bench.events:
                    rounds.append(load.run(bench, bench.seconds))
                after = load.server.process.resident_bytes()
            peak = max(each.peak_bytes for each in rounds)
            goals = [
                target("idle ≤ 25 MiB", idle <= 25 * MIB),
                target("after ≤ 40 MiB", after <= 40 * MIB),
            ]
            goal = "; ".join(goals) if name == "mcpgate" else ""
            table.add(name, mib(idle), f"{calls:,}", mib(after), mib(peak), goal)
    return table


def soak(bench: Bench) -> Table:
    with (
        nginx.backend(bench, Workload()) as backend,
        mcpgate()(bench, Workload(), backend) as load,
    ):
        load.run(bench, WARM_UP_SECONDS, compare_bodies=True)
        steps = [load.run(bench, STEP_SECONDS) for _ in range(SOAK_STEPS)]
    early = max(step.peak_bytes for step in steps[:2])
    goal = at_most(1.1, "against the first two,", steps[-1].peak_bytes, early)
    table = Table("Minute", "Calls", "Peak MiB", "Target")
    for minute, step in enumerate(steps, 1):
        table.add(
            str(minute), f"{step.calls:,}", mib(step.peak_bytes), goal if step is steps[-1] else ""
        )
    return table


def mib(size: int) -> str:
    return f"{size / MIB:.1f}"
