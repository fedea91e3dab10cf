"""The timing rule that applies to both sides of a comparison."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_REPEAT_COUNT = 9  # the minimum of this many calls is close to the time on an idle machine
TIME_BUDGET = 2.0  # seconds after which no further repeat starts, so that a slow call runs once


@dataclass(frozen=True)
class TimedResult:
    seconds: float
    result: Any


def measure_time(
    function: Callable[[], Any],
    clock: Callable[[], float] = time.process_time,
    budget: float = TIME_BUDGET,
    setup: Callable[[], Any] | None = None,
) -> TimedResult:
    """Return the minimum time of repeated calls of `function`. The first is a warm-up, unless it is the only one.

    `setup` runs before each call, and is not timed.
    """
    times: list[float] = []
    while len(times) <= MAX_REPEAT_COUNT and sum(times) < budget:
        if setup:
            setup()
        start_time = clock()
        result = function()
        times.append(clock() - start_time)
    return TimedResult(min(times[1:] or times), result)
