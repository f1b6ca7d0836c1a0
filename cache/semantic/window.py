"""The one control that sheds a gateway's lookups: no more at the tier than it can answer in time.

Past that, a queue makes every lookup late and so wastes them all. A lookup that took so long at such a place in
the queue shows the tier's pace, and the next one goes only if that pace would see it through. A tier that hangs
or fails has no pace, so one lookup at a time tries it.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from cachetools import LRUCache

_SHARE_OF_TIME = 0.7  # That a full window should take.
MIN_SIZE = 2  # With one, the tier would be idle while each reply travels.
# The median of so many, so that one slow or quick lookup changes nothing.
_NUM_PACES, MIN_PACES = 5, 3
# At first, and after a pause, the pace is taken to be that of an embedder on a CPU.
FORGET_S, _UNTRIED_PACE_S = 2, 0.018
# For so long after it was full, a tenant's unpromising lookups go at this interval, to notice when hits begin.
CROWDED_S, UNPROMISING_INTERVAL_S = 10, 0.25
_MAX_TENANTS = 20_000


class Window:
    def __init__(self) -> None:
        self._num_calls = 0
        self._paces_s = deque[float](maxlen=_NUM_PACES)
        self._paced_at = self._full_at = -math.inf
        self._next_at = LRUCache[str, float](_MAX_TENANTS)

    def admits(self, left_s: float, tenant: str, is_promising: bool = True) -> bool:
        if (now := time.monotonic()) > self._paced_at + FORGET_S:
            self._paces_s.clear()
        pace_s = median(self._paces_s) if len(self._paces_s) >= MIN_PACES else _UNTRIED_PACE_S
        num_assured = 1 if pace_s == math.inf else MIN_SIZE
        if self._num_calls >= num_assured and (self._num_calls + 1) * pace_s > _SHARE_OF_TIME * left_s:
            self._full_at = now
            return False
        if is_promising or now > self._full_at + CROWDED_S:
            return True
        if now < self._next_at.get(tenant, now):
            return False
        self._next_at[tenant] = now + UNPROMISING_INTERVAL_S
        return True

    @contextmanager
    def slot(self, left_s: float) -> Iterator[None]:
        self._num_calls += 1
        place, started_at = self._num_calls, time.monotonic()
        try:
            yield
            self._note((time.monotonic() - started_at) / place)
        except Exception:  # Not a caller who leaves.
            self._note(2 * left_s / place if place > MIN_SIZE else math.inf)
            raise
        finally:
            self._num_calls -= 1

    def _note(self, pace_s: float) -> None:
        self._paces_s.append(pace_s)
        self._paced_at = time.monotonic()
