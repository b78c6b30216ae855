"""A scenario is a function from the run's settings to a table."""

from collections.abc import Callable

from harness.bench import Bench
from harness.report import Table

from . import (
    audit,
    bridge,
    bundle,
    call,
    fanout,
    flood,
    groups,
    listing,
    policy,
    postgres,
    redis,
    size,
    telemetry,
    token,
)

SCENARIOS: dict[str, Callable[[Bench], Table]] = {
    "call": call.run,
    "policy": policy.run,
    "groups": groups.run,
    "list": listing.run,
    "size": size.run,
    "audit": audit.run,
    "token": token.run,
    "flood": flood.run,
    "bridge": bridge.run,
    "bundle": bundle.run,
    "fanout": fanout.run,
    "telemetry": telemetry.run,
    "redis": redis.run,
    "postgres": postgres.run,
}
