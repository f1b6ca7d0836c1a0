"""The entries that wait for review. It is bounded, and holds only their ids."""

from collections import OrderedDict
from typing import NamedTuple

_MAX_WAITING = 1000  # In each line. Beyond it the oldest go unreviewed.


class Line(NamedTuple):
    tenant: str
    model: str
    audits: bool


class Agenda:
    """Lines take turns, so neither one tenant nor a flood of misses can starve the audits."""

    def __init__(self) -> None:
        self._lines: OrderedDict[Line, OrderedDict[str, None]] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def num_waiting(self, line: Line) -> int:
        return len(self._lines.get(line, ()))

    def add(self, line: Line, id: str, *, first: bool = False) -> None:
        waiting = self._lines.setdefault(line, OrderedDict())
        waiting[id] = None
        if first:
            waiting.move_to_end(id, last=False)
        if len(waiting) > _MAX_WAITING:
            waiting.popitem(last=False)

    def take(self) -> tuple[Line, str] | None:
        if not self._lines:
            return None
        line, waiting = self._lines.popitem(last=False)
        id, _ = waiting.popitem(last=False)
        if waiting:
            self._lines[line] = waiting
        return line, id
