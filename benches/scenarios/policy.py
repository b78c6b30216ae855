"""What more rules, a condition and a quota add to a small call."""

from harness.bench import Bench
from harness.compare import compare, mcpgate
from harness.gateway import basic_policy, limit, rule
from harness.mcp import TOOL, Workload
from harness.report import Comparison, Table, target

COUNT = 1000
CONDITION = rule(tools=[TOOL], require='args.project.startsWith("ENG-") && args.limit <= 100')
QUOTA = limit(methods=["tools/call"], quota="1000000000/day")


def unrelated(n: int) -> str:
    """A rule and a limit about other tools or other people, as most of a large policy is."""
    team, name = [f"group:team{n}"], [f"update_record{n}"]
    prefix, suffix = [f"app{n}_*"], [f"*_report{n}"]
    mix = [
        rule(tools=name, allow=team) + limit(tools=name, per=["user", "tool"], rate="30/min"),
        rule(tools=name, require=f"args.amount <= {n}") + limit(tools=name, quota="500/day"),
        rule(tools=prefix, allow=team) + limit(tools=prefix, unless=team, rate="10/s"),
        rule(tools=suffix, deny=team) + limit(tools=suffix, per=[], rate="100/min"),
        rule(who=team, tools=["*"], require="tool.read_only") + limit(who=team, quota="5000/day"),
    ]
    return mix[n % len(mix)]


def run(bench: Bench) -> Table:
    additions = ["", "".join(map(unrelated, range(1, COUNT))), CONDITION, QUOTA]
    contenders = [mcpgate(basic_policy() + addition) for addition in additions]
    one, many, condition, quota = compare(bench, Workload(), *contenders)
    goal = target("< 1.10×", many.cpu_per_call < 1.1 * one.cpu_per_call)
    table = Comparison()
    table.row("1 rule, 1 limit", one, one)
    table.row(f"{COUNT:,} rules, {COUNT:,} limits", many, one, goal)
    table.row("1 of each, and `require` on args", condition, one)
    table.row("1 of each, and a quota", quota, one)
    return table
