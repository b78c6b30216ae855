"""A long tools/list, of which rules hide half."""

from harness import mcp
from harness.bench import Bench
from harness.compare import compare, mcpgate, plain_nginx
from harness.gateway import AMPLE_RATE, basic_policy, limit, rule
from harness.report import Comparison, Table, target

# Each kind of tool: its verb, whether it only reads, and whether the policy shows it.
KINDS = [
    ("get", True, True),
    ("admin_view", True, False),
    ("search", True, True),
    ("update", False, False),
]
POLICY = (
    basic_policy()
    + rule(tools=["admin_*"], allow=["group:admins"])
    + rule(tools=["*"], require="tool.read_only")
    # Without this, the built-in budget for lists would refuse most of the load.
    + limit(methods=["tools/list"], rate=AMPLE_RATE)
)


def run(bench: Bench) -> Table:
    catalogue = [
        (mcp.tool(f"{verb}_record{n}", read_only), is_shown)
        for n in range(1000 // len(KINDS))
        for verb, read_only, is_shown in KINDS
    ]
    tools = [tool for tool, _ in catalogue]
    shown = [tool for tool, is_shown in catalogue if is_shown]
    workload = mcp.Workload(mcp.list_tools(), mcp.listing(tools), tools=tools)
    plain, gateway = compare(bench, workload, plain_nginx, mcpgate(POLICY, mcp.listing(shown)))
    # Filtering cannot be timed alone from outside, so the whole call is held to its target.
    goal = target("< 1 ms", gateway.cpu_per_call < 1e-3)
    table = Comparison()
    table.pair(f"{len(tools):,} tools, {len(workload.answer) >> 10} KiB", plain, gateway, goal)
    return table
