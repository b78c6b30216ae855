"""The statements that PostgreSQL runs during warm calls and refusals."""

import re
import secrets
import time
from collections import Counter

from harness import nginx, postgres
from harness.bench import Bench
from harness.compare import WARM_UP_SECONDS
from harness.gateway import Gateway
from harness.report import Table, target

from . import refusal

# What timers run, and no call waits for. Anything else counts against the calls.
BACKGROUND = {
    "The trail's batches, and trimming it": r"\b(audit_\w+|pg_advisory_xact_lock)\b",
    "The sums for the console's charts": r"^(INSERT INTO|UPDATE) usage\b",
    "Notes of which grants were used": r"^UPDATE grants SET used_at\b",
    "The poll for changes": r"^SELECT latest FROM change_counter$",
    "The sweep of expired rows": r"^DELETE FROM \w+ WHERE expires_at < \$1$",
    "BEGIN and COMMIT": r"^(BEGIN|COMMIT)$",
}


def run(bench: Bench) -> Table:
    with postgres.serve(bench) as database, nginx.backend(bench, refusal.WORKLOAD) as backend:
        settings = f'database = "{database.url}"\nsecret_keys = ["{secrets.token_hex()}"]'
        with refusal.loads(Gateway(bench, backend, refusal.POLICY, settings)) as loads:
            for load in loads:
                load.run(bench, WARM_UP_SECONDS, compare_bodies=True)
            start, began = database.statements(), time.monotonic()
            made = sum(load.run(bench, bench.seconds).calls for load in loads)
            middle, seconds = database.statements(), time.monotonic() - began
            time.sleep(seconds)
            busy, idle = middle - start, database.statements() - middle
    table = Table(
        f"Statements in {seconds:.0f} s", f"{made:,} calls, 401s and 429s", "No calls", "Target"
    )
    for label, pattern in BACKGROUND.items():
        table.add(label, f"{take(busy, pattern):,}", f"{take(idle, pattern):,}", "")
    table.add("All others", f"{busy.total():,}", f"{idle.total():,}", target("0", not busy))
    for statement in busy | idle:
        label = f"`{' '.join(statement.split())[:60]}`"
        table.add(label, f"{busy[statement]:,}", f"{idle[statement]:,}", "")
    return table


def take(counts: Counter[str], pattern: str) -> int:
    return sum(counts.pop(statement) for statement in list(counts) if re.search(pattern, statement))
