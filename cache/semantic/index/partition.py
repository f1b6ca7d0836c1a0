"""The rows of one partition. Rows are only appended; a removed one leaves a tombstone until a rebuild."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cache.semantic.index.backend import MAX_SHORTLIST, Backend, Floats, Searchable

# Most partitions are one conversation with one entry, and an index for each would cost more than it saves.
_MAX_UNINDEXED_ROWS = 128
_MAX_DEAD_SHARE = 0.25
# Shortlisted rows for each one wanted: the codes of a clustered index rank only roughly.
_FLAT_SHORTLIST, _CLUSTERED_SHORTLIST = 2, 14
_TOMBSTONE = b""


class Row(NamedTuple):
    id: str
    vector: bytes  # Half-precision floats. A rebuild shares them with the old partition.
    expires_ms: int


class Partition:
    __slots__ = ("_backend", "_expires_ms", "_ids", "_index", "_vectors", "num_cells", "row_of")

    def __init__(self, backend: Backend, index: Searchable | None = None, num_cells: int = 1) -> None:
        self._backend, self._index, self.num_cells = backend, index, num_cells
        self._ids: list[str] = []
        self._vectors: list[bytes] = []
        self._expires_ms = array("q")
        self.row_of: dict[str, int] = {}

    @property
    def num_rows(self) -> int:
        """Tombstones included."""
        return len(self._ids)

    @property
    def needs_rebuild(self) -> bool:
        outgrown = self._backend.num_cells(len(self.row_of)) >= 1.9 * self.num_cells
        return outgrown or len(self.row_of) < (1 - _MAX_DEAD_SHARE) * self.num_rows

    def holds(self, row: Row) -> bool:
        """An entry stored again under its id expires at another time."""
        return row.id in self.row_of and self._expires_ms[self.row_of[row.id]] == row.expires_ms

    def add(self, rows: Sequence[Row]) -> None:
        first_unindexed = 0 if self._index is None else self.num_rows
        for id, vector, expires_ms in rows:
            self.remove(id)
            self.row_of[id] = self.num_rows
            self._ids.append(id)
            self._vectors.append(vector)
            self._expires_ms.append(expires_ms)
        if self._index is None and self.num_rows > _MAX_UNINDEXED_ROWS:
            self._index = self._backend.flat()
        if self._index is not None:
            # Tombstones keep their places, so that the index numbers its rows as we do.
            blank = bytes(2 * self._backend.dimensions)
            self._index.add(self._matrix(vector or blank for vector in self._vectors[first_unindexed:]))
            self._backend.limit_search(self._index)

    def remove(self, id: str) -> None:
        if (row := self.row_of.pop(id, None)) is not None:
            self._vectors[row] = _TOMBSTONE

    def search(self, vector: Floats, count: int) -> list[str]:
        rows = self._shortlist(vector, count)
        scores = self._matrix([self._vectors[row] for row in rows]) @ vector
        return [self._ids[rows[place]] for place in np.argsort(-scores)[:count].tolist()]

    def expired(self, now_ms: int) -> list[str]:
        if self._index is None:
            return [id for id, row in self.row_of.items() if self._expires_ms[row] <= now_ms]
        return [
            self._ids[row]
            for row in self._alive(np.flatnonzero(np.array(self._expires_ms) <= now_ms).tolist())
        ]

    def live_rows(self, start: int, stop: int) -> list[Row]:
        return [
            Row(self._ids[row], self._vectors[row], self._expires_ms[row])
            for row in self._alive(range(start, stop))
        ]

    def live_vectors(self, rows: Iterable[int]) -> Floats:
        return self._matrix([self._vectors[row] for row in rows])

    def _shortlist(self, vector: Floats, count: int) -> list[int]:
        if self._index is None:
            return list(self.row_of.values())
        limit = min(self.num_rows, MAX_SHORTLIST)
        asked = count * (_FLAT_SHORTLIST if self.num_cells == 1 else _CLUSTERED_SHORTLIST)
        while True:
            found = self._index.search(vector[None], min(asked, limit))[1][0]
            rows = self._alive(found[found >= 0].tolist())
            if len(rows) >= count or asked >= limit:
                return rows
            asked *= 8

    def _alive(self, rows: Iterable[int]) -> list[int]:
        return [row for row in rows if self._vectors[row]]

    def _matrix(self, vectors: Iterable[bytes]) -> Floats:
        halves = np.frombuffer(b"".join(vectors), np.float16)
        return halves.reshape(-1, self._backend.dimensions).astype(np.float32)
