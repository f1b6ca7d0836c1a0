"""Guards that remember their readings, since reading costs far more than comparing."""

from collections.abc import MutableMapping
from typing import Protocol

from cache.semantic.guards.doubt import Doubt
from cache.semantic.guards.reading import Reading


class Reader(Protocol):
    """`Guards` or `RememberingGuards`."""

    def read(self, text: str) -> Reading: ...

    def compare(self, a: Reading, b: Reading) -> tuple[Doubt, ...]: ...


class RememberingGuards:
    def __init__(self, guards: Reader, readings: MutableMapping[str, Reading]) -> None:
        """`readings` decides how many are kept, and for how long."""
        self._guards, self._readings = guards, readings

    def read(self, text: str) -> Reading:
        if (reading := self._readings.get(text)) is None:
            reading = self._readings[text] = self._guards.read(text)
        return reading

    def compare(self, a: Reading, b: Reading) -> tuple[Doubt, ...]:
        return self._guards.compare(a, b)
