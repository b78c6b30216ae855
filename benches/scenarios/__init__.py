"""A scenario is a function from the run's settings to a table."""

from collections.abc import Callable

from harness.bench import Bench
from harness.report import Table

from . import audit, call, flood, groups, listing, policy, size, token

SCENARIOS: dict[str, Callable[[Bench], Table]] = {
    "call": call.run,
    "policy": policy.run,
    "groups": groups.run,
    "list": listing.run,
    "size": size.run,
    "audit": audit.run,
    "token": token.run,
    "flood": flood.run,
}
