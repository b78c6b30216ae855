"""The statements that PostgreSQL runs during warm calls."""

import re
import secrets
import time
from collections import Counter

from harness import mcp, nginx, postgres
from harness.bench import Bench
from harness.compare import WARM_UP_SECONDS, calls
from harness.gateway import Gateway, basic_policy
from harness.report import Table, target

# What timers run, and no call waits for. Anything else counts against the calls.
BACKGROUND = {
    "The trail's batches, and trimming it": r"\baudit_blocks\b",
    "The poll for changes": r"^SELECT latest FROM change_counter$",
    "The sweep of expired rows": r"^DELETE FROM \w+ WHERE expires_at < \$1$",
    "BEGIN and COMMIT": r"^(BEGIN|COMMIT)$",
}


def run(bench: Bench) -> Table:
    with postgres.serve(bench) as database, nginx.backend(bench, mcp.Workload()) as backend:
        settings = f'database = "{database.url}"\nsecret_keys = ["{secrets.token_hex()}"]'
        with calls(Gateway(bench, backend, basic_policy(), settings), mcp.call()) as load:
            load.run(bench, min(WARM_UP_SECONDS, bench.seconds), compare_bodies=True)
            start, began = database.statements(), time.monotonic()
            made = sum(load.run(bench, bench.seconds).calls for _ in range(bench.rounds))
            middle, seconds = database.statements(), time.monotonic() - began
            time.sleep(seconds)
            busy, idle = middle - start, database.statements() - middle
    table = Table(f"Statements in {seconds:.0f} s", f"{made:,} calls", "No calls", "Target")
    for label, pattern in BACKGROUND.items():
        table.add(label, f"{take(busy, pattern):,}", f"{take(idle, pattern):,}", "")
    table.add("All others", f"{busy.total():,}", f"{idle.total():,}", target("0", not busy))
    for statement in busy | idle:
        label = f"`{' '.join(statement.split())[:60]}`"
        table.add(label, f"{busy[statement]:,}", f"{idle[statement]:,}", "")
    return table


def take(counts: Counter[str], pattern: str) -> int:
    return sum(counts.pop(statement) for statement in list(counts) if re.search(pattern, statement))
