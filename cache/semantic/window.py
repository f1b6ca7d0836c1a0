"""How many lookups a gateway may have at the semantic tier.

Past what the tier can answer within the deadline, a queue makes every lookup late and so wastes them all.
As in TCP, the window halves when one is late, and grows with each that is not.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

MIN_SIZE = 4
_GROWTH = 0.25


class Window:
    def __init__(self) -> None:
        self._size = math.inf
        self._num_calls = self._num_cuts = 0

    @property
    def is_full(self) -> bool:
        return self._num_calls >= self._size

    @contextmanager
    def slot(self) -> Iterator[None]:
        num_cuts_before = self._num_cuts
        self._num_calls += 1
        try:
            yield
            self._size += _GROWTH
        except TimeoutError:
            if num_cuts_before == self._num_cuts:  # Calls that were late together cut it once.
                self._size = max(self._num_calls / 2, MIN_SIZE)
                self._num_cuts += 1
            raise
        finally:
            self._num_calls -= 1
