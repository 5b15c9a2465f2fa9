"""Notices when the core itself runs slowly, as it does while another tenant of the host shares it.

Such spells last up to seconds, slow some code more than other code, and show in no counter of the system.
"""

from __future__ import annotations

import time
from collections import deque

_PROBES = 3
_SLOWED = 1.15
_USUAL_QUANTILE = 0.2
_seen: deque[float] = deque(maxlen=2000)


def probe() -> float:
    """The seconds that a small, fixed piece of work takes on this core just now."""
    times = []
    for _ in range(_PROBES):
        start = time.perf_counter()
        sum(range(1000))
        times.append(time.perf_counter() - start)
    return min(times)


def slow_above(latest: float) -> float:
    """Records a probe. Gives the limit past which a probe is slow, by all that this process has recorded."""
    _seen.append(latest)
    return _SLOWED * sorted(_seen)[int(_USUAL_QUANTILE * len(_seen))]


def wait_for_speed(limit: float, seconds: float) -> None:
    """It keeps the core working, since an idle one would come back with cold caches and a low clock."""
    deadline = time.monotonic() + seconds
    while probe() > limit and time.monotonic() < deadline:
        pass
