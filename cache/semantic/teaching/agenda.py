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
        self._resume_s: dict[Line, float] = {}

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def num_waiting(self, line: Line) -> int:
        return len(self._lines.get(line, ()))

    def add(self, line: Line, id: str) -> None:
        waiting = self._lines.setdefault(line, OrderedDict())
        waiting[id] = None
        if len(waiting) > _MAX_WAITING:
            waiting.popitem(last=False)

    def put_back(self, line: Line, id: str, resume_s: float) -> None:
        """Its line rests until then, and the others go on."""
        self.add(line, id)
        self._lines[line].move_to_end(id, last=False)
        self._resume_s[line] = resume_s

    def take(self, now_s: float) -> tuple[Line, str] | None:
        line = next((line for line in self._lines if self._resume_s.get(line, now_s) <= now_s), None)
        if line is None:
            return None
        waiting = self._lines.pop(line)
        id, _ = waiting.popitem(last=False)
        if waiting:
            self._lines[line] = waiting
        return line, id
