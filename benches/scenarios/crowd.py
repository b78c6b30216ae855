"""A small tools/call from very many users and grants, against that from one."""

import random
from collections import deque
from dataclasses import dataclass

from harness import nginx, seed
from harness.bench import Bench, Failure
from harness.compare import Figures, alternate, mcpgate, plain_nginx
from harness.gateway import Gateway, basic_policy
from harness.load import Load, Round
from harness.mcp import Request, Workload
from harness.report import Comparison, Table, at_most

FIRST_USE_SECONDS = 3


@dataclass(frozen=True)
class Relay(Load):
    """Each round goes on where the last has stopped."""

    requests: deque[Request]

    def run(self, bench: Bench, seconds: int, compare_bodies: bool = False) -> Round:
        result = super().run(bench, seconds, compare_bodies)
        self.requests.rotate(-self.certain(result))
        return result

    def certain(self, result: Round) -> int:
        """Answers overtake each other, and those under way at the end are dropped."""
        return max(1, result.calls - 2 * self.connections)


def run(bench: Bench) -> Table:
    data, workload = seed.of(bench, seed.Size()), Workload()
    requests = [workload.request.signed(token) for token in data.tokens()]
    random.Random(0).shuffle(requests)
    with nginx.backend(bench, workload) as backend:
        gateway = Gateway(bench, backend, basic_policy(), data=data.directory)
        with (
            plain_nginx(bench, workload, backend) as first,
            mcpgate()(bench, workload, backend) as second,
            gateway.serve() as server,
        ):
            third = Relay(server, deque(requests), workload.answer, workload.connections)
            idle, first_uses = server.process.resident_bytes(), list[Round]()
            while sum(map(third.certain, first_uses)) < len(requests):
                first_uses.append(third.run(bench, FIRST_USE_SECONDS, compare_bodies=True))
            plain, one, many = alternate(bench, first, second, third)
    with seed.database(gateway.data_dir) as db:
        used, users = db.execute(
            "SELECT COUNT(*), COUNT(DISTINCT user_id) FROM grants WHERE used_at IS NOT NULL"
        ).fetchone()
    if users < data.size.users or used < 0.999 * data.size.grants:
        raise Failure(f"only {used} grants of {users} users were used")
    table = Comparison()
    table.row("nginx", plain, one)
    table.row("One user and grant", one, one)
    goal = at_most(1.15, "CPU", many.cpu_per_call, one.cpu_per_call)
    table.row(f"{users:,} users and {used:,} grants", many, one, goal)
    table.row("The first call of each grant", Figures(idle, first_uses[:1]), one)
    return table
