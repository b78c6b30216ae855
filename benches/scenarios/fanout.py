"""A bundle's tools/list beside that of its slowest member."""

import time
from statistics import median

from harness import client, mcp, stub
from harness.bench import Bench
from harness.gateway import Gateway, server_table, url
from harness.process import Server
from harness.report import Table, duration, target

# How long each member takes, in milliseconds.
DELAYS = range(5, 101, 5)
TOOLS = [mcp.tool(f"search_record{n}") for n in range(20)]
ANSWERS = mcp.answers(mcp.STATELESS, TOOLS)
LISTS_PER_ROUND = 5


def run(bench: Bench) -> Table:
    with stub.serve(answer_late) as port:
        members = {
            f"after{ms}": server_table(f"after{ms}", url=url(port, f"/{ms}"), path=False)
            for ms in DELAYS
        }
        bundle = server_table("all", path="/mcp", bundle=list(members))
        slowest = server_table("slowest", path="/mcp", url=url(port, f"/{max(DELAYS)}"))
        one, many = (
            Gateway(bench, slowest, ""),
            Gateway(bench, bundle + "".join(members.values()), ""),
        )
        with one.serve() as first, many.serve() as second:
            turns = [(first, one.sign_up("alice"), 1), (second, many.sign_up("alice"), len(DELAYS))]
            _, *laps = [
                [time_list(*turn) for turn in turns]
                for _ in range(1 + LISTS_PER_ROUND * bench.rounds)
            ]
    alone, together = map(median, zip(*laps, strict=True))
    table = Table(f"{len(TOOLS)} tools each", "Time", "Ratio", "Target")
    table.add("The slowest member alone", duration(alone), "", "")
    table.add(
        f"{len(DELAYS)} members that take {min(DELAYS)} to {max(DELAYS)} ms",
        duration(together),
        f"{together / alone:.2f}×",
        target("≤ 1.2×", together <= 1.2 * alone),
    )
    return table


def answer_late(path: str, body: bytes) -> bytes:
    time.sleep(int(path.removeprefix("/")) / 1000)
    return mcp.answer_to(body, ANSWERS)


def time_list(server: Server, token: str, members: int) -> float:
    began = time.perf_counter()
    reply = client.send(server.port, "/mcp", mcp.list_tools().signed(token))
    seconds = time.perf_counter() - began
    # A bundle leaves out a member that fails, which would be quick.
    if reply.body.count(b'"inputSchema"') != members * len(TOOLS):
        raise server.process.failure(f"did not list every tool: {reply.body[:300]!r}")
    return seconds
