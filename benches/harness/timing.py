"""Timing what happens one at a time."""

import time
from collections.abc import Callable
from statistics import median


def timed(act: Callable[[], object], times: int = 1) -> float:
    """The median of the seconds that it takes."""
    laps = []
    for _ in range(times):
        began = time.perf_counter()
        act()
        laps.append(time.perf_counter() - began)
    return median(laps)
