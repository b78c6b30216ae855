"""Searching a large audit trail, and starting with one."""

import random
import time
from statistics import median

from harness import client, mcp, nginx
from harness.bench import Bench, Failure
from harness.gateway import Gateway, basic_policy
from harness.load import Load
from harness.process import Server
from harness.report import MIB, Table, duration, target

USERS = ["alice", "bob", "carol", "dave", "erin"]
TOOLS = [f"search_record{n}" for n in range(200)]
# These appear only at the very start, so a search from the newest end must go all the way.
RARE_USER, RARE_TOOL, RARE_CALLS = "rita", "export_archive", 5
WORKLOAD = mcp.Workload(tools=[mcp.tool(name) for name in [*TOOLS, RARE_TOOL]])
# How many events `mcpgate audit` prints by default.
PAGE = 100


def run(bench: Bench) -> Table:
    with nginx.backend(bench, WORKLOAD) as backend:
        gateway = Gateway(bench, backend, basic_policy(tools="*"))
        with gateway.serve() as server:
            early_id = make_rare_calls(gateway, server)
            events = fill(bench, gateway, server)
            size = sum(file.stat().st_size for file in gateway.data_dir.iterdir())
            table = Table(f"{events:,} events, {size / MIB:,.0f} MiB", "Found", "Time", "Target")
            for label, option, value, at_least in [
                ("common", "--user", USERS[0], PAGE),
                ("rare", "--user", RARE_USER, RARE_CALLS),
                ("absent", "--user", "nobody", 0),
                ("common", "--tool", TOOLS[0], min(PAGE, events // len(TOOLS) // 2)),
                ("rare", "--tool", RARE_TOOL, RARE_CALLS),
                ("absent", "--tool", "no_such_tool", 0),
                ("early", "--request-id", early_id, 1),
            ]:
                searches = [search(gateway, option, value, at_least) for _ in range(bench.rounds)]
                found, seconds = searches[0][0], median(seconds for _, seconds in searches)
                goal = target("< 1 s", seconds < 1)
                table.add(f"`audit {option}`, {label}", str(found), duration(seconds), goal)
        start = median(time_start(gateway) for _ in range(bench.rounds))
    table.add("`serve`, from start to ready", "", duration(start), "")
    return table


def make_rare_calls(gateway: Gateway, server: Server) -> str:
    """Returns the request id of one of them."""
    request = mcp.call(RARE_TOOL).signed(gateway.sign_up(RARE_USER))
    replies = [client.check(server, request, WORKLOAD.answer) for _ in range(RARE_CALLS)]
    return replies[0].headers["X-Request-Id"]


def fill(bench: Bench, gateway: Gateway, server: Server) -> int:
    tokens = [gateway.sign_up(user) for user in USERS]
    requests = [mcp.call(tool).signed(token) for tool in TOOLS for token in tokens]
    random.Random(0).shuffle(requests)
    load = Load(server, requests, WORKLOAD.answer, WORKLOAD.connections)
    calls = 0
    while calls < bench.events:
        calls += load.run(bench, bench.seconds, compare_bodies=True).calls
    return calls


def search(gateway: Gateway, option: str, value: str, at_least: int) -> tuple[int, float]:
    """How many events the whole command printed, and how long it took."""
    began = time.perf_counter()
    output = gateway.command("audit", option, value)
    seconds = time.perf_counter() - began
    rows = output.splitlines()[1:]
    if len(rows) < at_least or not all(value in row.split() for row in rows):
        raise Failure(f"`audit {option} {value}` should find {at_least}, but printed:\n{output}")
    return len(rows), seconds


def time_start(gateway: Gateway) -> float:
    began = time.perf_counter()
    with gateway.serve():
        return time.perf_counter() - began
