"""From starting the process to its first answer."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from statistics import median

from harness import client, nginx, seed
from harness.bench import Bench
from harness.gateway import Gateway, basic_policy
from harness.mcp import Workload
from harness.process import Server
from harness.report import Table, duration, target


def run(bench: Bench) -> Table:
    table, workload = Table("", "Start to ready", "Target"), Workload()

    def row(label: str, seconds: float) -> None:
        table.add(f"mcpgate, {label}", duration(seconds), target("< 100 ms", seconds < 0.1))

    with nginx.backend(bench, workload) as backend:
        gateway = partial(Gateway, bench, backend, basic_policy())
        table.add("nginx", duration(time_start(bench, lambda: nginx.proxy(bench, backend))), "")
        row("for the first time", time_start(bench, lambda: gateway().serve()))
        for label, size in {
            "with few users and no events": seed.Size(users=10),
            f"{bench.events:,} events of a busy gateway": seed.Size(events=bench.events),
            f"{bench.events:,} events of a quiet one": seed.Size(
                events=bench.events, events_per_block=seed.QUIET
            ),
        }.items():
            data = seed.of(bench, size)
            stocked = gateway(data=data.directory)
            row(label, time_start(bench, stocked.serve))
            with stocked.serve() as server:
                client.check(server, workload.request.signed(next(data.tokens())), workload.answer)
    return table


def time_start(bench: Bench, start: Callable[[], AbstractContextManager[Server]]) -> float:
    laps = []
    for _ in range(bench.rounds):
        starting, began = start(), time.perf_counter()
        with starting:
            laps.append(time.perf_counter() - began)
    return median(laps)
