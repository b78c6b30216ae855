"""Tokens for machines, and refreshes that rotate."""

import secrets
from urllib.parse import urlencode

from harness import nginx, oauth
from harness.bench import Bench
from harness.compare import WARM_UP_SECONDS, Figures
from harness.gateway import Gateway, basic_policy
from harness.load import Round, measure
from harness.mcp import Workload
from harness.process import Server
from harness.report import Table, duration, target

USER, MACHINE = "alice", "ci"
MACHINE_CONNECTIONS = 64
REFRESH_CONNECTIONS = 32
# Each connection holds one grant's token, and wrk spends another on checking its script.
GRANTS = REFRESH_CONNECTIONS + 4


def run(bench: Bench) -> Table:
    secret = secrets.token_urlsafe()
    settings = f"""
        [clients.{MACHINE}]
        secret = "{secret}"
        grants = ["client_credentials"]
    """
    with nginx.backend(bench, Workload()) as backend:
        gateway = Gateway(bench, backend, basic_policy(), settings)
        with gateway.serve() as server:
            password = gateway.add_user(USER)
            idle = server.process.resident_bytes()
            _, *laps = [
                (issue(bench, server, seconds, secret), rotate(bench, server, seconds, password))
                for seconds in [
                    min(WARM_UP_SECONDS, bench.seconds),
                    *[bench.seconds] * bench.rounds,
                ]
            ]
    table = Table("", "CPU/request", "p99", "Requests/s", "Target")
    for turn, (label, at_least) in enumerate([("Client credentials", 10_000), ("Refresh", 2_000)]):
        figures = Figures(idle, [lap[turn] for lap in laps])
        table.add(
            label,
            duration(figures.cpu_per_call),
            duration(figures.p99_seconds),
            f"{figures.calls_per_second:,.0f}",
            target(f"≥ {at_least:,}/s", figures.calls_per_second >= at_least),
        )
    return table


def issue(bench: Bench, server: Server, seconds: int, secret: str) -> Round:
    form = {"grant_type": "client_credentials", "client_id": MACHINE, "client_secret": secret}
    return measure(bench, server, MACHINE_CONNECTIONS, seconds, "token.lua", urlencode(form))


def rotate(bench: Bench, server: Server, seconds: int, password: str) -> Round:
    # The grants are new each round, since wrk drops the answers under way when it stops.
    tokens = [oauth.new_grant(server.port, USER, password).refresh for _ in range(GRANTS)]
    form = urlencode({"grant_type": "refresh_token", "client_id": oauth.CLIENT_ID})
    return measure(bench, server, REFRESH_CONNECTIONS, seconds, "token.lua", form, *tokens)
