"""A scenario is a function from the run's settings to a table."""

from collections.abc import Callable

from harness.bench import Bench
from harness.report import Table

from . import (
    audit,
    bridge,
    bundle,
    call,
    crowd,
    events,
    fanout,
    flood,
    groups,
    idle,
    latency,
    listing,
    memory,
    pages,
    policy,
    postgres,
    redis,
    refusal,
    size,
    start,
    telemetry,
    tls,
    token,
    wide,
)

SCENARIOS: dict[str, Callable[[Bench], Table]] = {
    "call": call.run,
    "tls": tls.run,
    "crowd": crowd.run,
    "latency": latency.run,
    "size": size.run,
    "events": events.run,
    "refusal": refusal.run,
    "idle": idle.run,
    "memory": memory.run,
    "start": start.run,
    "pages": pages.run,
    "wide": wide.run,
    "policy": policy.run,
    "groups": groups.run,
    "list": listing.run,
    "audit": audit.run,
    "token": token.run,
    "flood": flood.run,
    "bridge": bridge.run,
    "bundle": bundle.run,
    "fanout": fanout.run,
    "telemetry": telemetry.run,
    "redis": redis.run,
    "postgres": postgres.run,
    "soak": memory.soak,
}
BY_DEFAULT = [name for name in SCENARIOS if name != "soak"]
