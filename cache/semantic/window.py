"""How many lookups a gateway may have at the semantic tier.

Past what the tier can answer within the deadline, a queue makes every lookup late and so wastes them all.
As in TCP, the window halves when one is late, and grows with each that is not.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

MIN_SIZE = 4
_GROWTH = 0.25
FORGET_S = 10


class Window:
    def __init__(self) -> None:
        self._size = math.inf
        self._cut_at = -math.inf
        self._num_calls = 0

    @property
    def is_full(self) -> bool:
        return self._num_calls >= self._size and time.monotonic() < self._cut_at + FORGET_S

    @contextmanager
    def slot(self) -> Iterator[None]:
        cut_before = self._cut_at
        self._num_calls += 1
        try:
            yield
            self._size += _GROWTH
        except TimeoutError:
            # Calls that were late together cut it once, and a late one among few is no sign of a queue.
            if cut_before == self._cut_at and self._num_calls >= MIN_SIZE:
                self._size, self._cut_at = max(self._num_calls / 2, MIN_SIZE), time.monotonic()
            raise
        finally:
            self._num_calls -= 1
