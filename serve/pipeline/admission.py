"""The bound on requests that wait for an engine, which keeps a gateway's remaining slots free for hits."""

from collections.abc import Iterator
from contextlib import contextmanager

from cache.policy.controls import Controls
from engine.wire import Overloaded
from serve.api.errors import ApiError


class Admission:
    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self.num_waiting = 0

    @property
    def is_full(self) -> bool:
        return self.num_waiting >= self._max_waiting

    @contextmanager
    def miss(self, controls: Controls) -> Iterator[None]:
        if controls.only_if_cached:
            raise ApiError(504, "The answer is not cached, and only-if-cached was given.", code="not_cached")
        if self.is_full:
            raise Overloaded
        self.num_waiting += 1
        try:
            yield
        finally:
            self.num_waiting -= 1
