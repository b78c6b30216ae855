"""Ordinary calls while wrong passwords keep Argon2 busy."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from threading import Event

from harness import client, nginx, oauth
from harness.bench import Bench
from harness.compare import WARM_UP_SECONDS, Figures
from harness.gateway import Gateway, basic_policy
from harness.load import Load, Round
from harness.mcp import Workload
from harness.process import HOST
from harness.report import Table, duration, target

# The queue for hashing is then never empty, and never so full that attempts are turned away.
CONNECTIONS = 32
# The answer to a password that was hashed and did not match.
HASHED = 401
# Shared by all rounds, since the throttles remember names and addresses.
SERIALS = itertools.count()


@dataclass(frozen=True)
class Flood:
    calls: Round
    attempts_per_second: float
    statuses: Counter[int]


def run(bench: Bench) -> Table:
    workload = Workload()
    with nginx.backend(bench, workload) as backend:
        gateway = Gateway(bench, backend, basic_policy(), f'trusted_proxies = ["{HOST}"]')
        with gateway.serve() as server:
            request = workload.request.signed(gateway.sign_up("alice"))
            load = Load(server, [request], workload.answer, workload.connections)
            idle = server.process.resident_bytes()
            load.run(bench, min(WARM_UP_SECONDS, bench.seconds), compare_bodies=True)
            laps = [
                (load.run(bench, bench.seconds), flood(bench, load)) for _ in range(bench.rounds)
            ]
    floods = [each for _, each in laps]
    alone = Figures(idle, [each for each, _ in laps])
    during = Figures(idle, [each.calls for each in floods])
    share = during.calls_per_second / alone.calls_per_second
    statuses = sum((each.statuses for each in floods), Counter[int]())
    table = Table("", "Calls/s", "Ratio", "p99", "Attempts/s", "Statuses", "Target")
    table.add(
        "Alone", f"{alone.calls_per_second:,.0f}", "", duration(alone.p99_seconds), "", "", ""
    )
    table.add(
        "During the flood",
        f"{during.calls_per_second:,.0f}",
        f"{share:.2f}×",
        duration(during.p99_seconds),
        f"{median(each.attempts_per_second for each in floods):,.1f}",
        ", ".join(f"{status}: {count:,}" for status, count in sorted(statuses.items())),
        target("≥ 0.5×", share >= 0.5),
    )
    return table


def flood(bench: Bench, load: Load) -> Flood:
    """Waits for the last attempt's answer, so that no hashing spills into the next round."""
    port, is_over = load.server.port, Event()
    browser = oauth.Browser(port)
    hidden = oauth.hidden_fields(browser.open("/signin"), "/signin")

    def attempt_until_over() -> list[tuple[float, int]]:
        answers = []
        while not is_over.is_set():
            n = next(SERIALS)
            fields = hidden | {"username": f"nobody{n}", "password": "not the password"}
            headers = browser.headers | {"X-Forwarded-For": f"2001:db8:{n % 0x10000:x}::1"}
            status = client.send(port, "/signin", oauth.form_request(fields, headers)).status
            answers.append((time.monotonic(), status))
        return answers

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        try:
            senders = [pool.submit(attempt_until_over) for _ in range(CONNECTIONS)]
            began = time.monotonic()
            calls = load.run(bench, bench.seconds)
        finally:
            is_over.set()
    answers = [answer for sender in senders for answer in sender.result()]
    statuses = Counter(status for _, status in answers)
    if statuses[HASHED] <= len(answers) / 2:
        raise load.server.process.failure(f"did not hash most attempts: {dict(statuses)}")
    # Hashing speeds up once it has the core to itself, which would flatter the rate.
    in_time = sum(began <= at <= began + calls.seconds for at, _ in answers)
    return Flood(calls, in_time / calls.seconds, statuses)
