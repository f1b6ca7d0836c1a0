"""The rows of one partition. Rows are only appended; a removed one leaves a tombstone until a rebuild."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.semantic.index.backend import MAX_NEIGHBOURS, Backend, Floats, Searchable

# Most partitions are one conversation with one entry, and an index for each would cost more than it saves.
_MAX_LOOSE_ROWS = 64
_MAX_DEAD_SHARE = 0.25
_TOMBSTONE = 0


class Row(NamedTuple):
    id: str
    vector: bytes  # Half-precision floats.
    expires_ms: int


class Partition:
    __slots__ = ("_backend", "_expires_ms", "_ids", "_index", "_loose", "num_cells", "row_of")

    def __init__(self, backend: Backend, index: Searchable | None = None, num_cells: int = 1) -> None:
        self._backend, self._index, self.num_cells = backend, index, num_cells
        self._loose = b""
        self._ids: list[str] = []
        self._expires_ms = array("q")
        self.row_of: dict[str, int] = {}

    @property
    def num_rows(self) -> int:
        """Tombstones included."""
        return len(self._ids)

    @property
    def needs_rebuild(self) -> bool:
        outgrown = self._backend.num_cells(len(self.row_of)) >= 2 * self.num_cells
        return outgrown or len(self.row_of) < (1 - _MAX_DEAD_SHARE) * self.num_rows

    def holds(self, row: Row) -> bool:
        """An entry stored again under its id expires at another time."""
        return row.id in self.row_of and self._expires_ms[self.row_of[row.id]] == row.expires_ms

    def add(self, rows: Sequence[Row]) -> None:
        self._append([row.id for row in rows], [row.expires_ms for row in rows])
        self._loose += b"".join(row.vector for row in rows)
        if self._index is None and self.num_rows > _MAX_LOOSE_ROWS:
            self._index = self._backend.flat()
        if self._index is not None:
            self._index.add(self._loose_vectors())
            self._backend.limit_search(self._index)
            self._loose = b""

    def remove(self, id: str) -> None:
        if (row := self.row_of.pop(id, None)) is not None:
            self._expires_ms[row] = _TOMBSTONE

    def search(self, vector: Floats, count: int) -> list[str]:
        if self._index is None:
            return self._alive(np.argsort(-(self._loose_vectors() @ vector)))[:count]
        limit, asked = min(self.num_rows, MAX_NEIGHBOURS), 2 * count
        while True:
            rows = self._index.search(vector[None], min(asked, limit))[1][0]
            ids = self._alive(rows[rows >= 0])
            if len(ids) >= count or asked >= limit or rows[-1] < 0:
                return ids[:count]
            asked *= 8

    def expired(self, now_ms: int) -> list[str]:
        if self._index is None:
            return [id for id, row in self.row_of.items() if self._expires_ms[row] <= now_ms]
        return self._alive(np.flatnonzero(np.array(self._expires_ms) <= now_ms))

    def live_rows(self, start: int, stop: int) -> list[Row]:
        rows = [row for row in range(start, min(stop, self.num_rows)) if self._expires_ms[row] != _TOMBSTONE]
        vectors = self.vectors(np.array(rows, np.int64)).astype(np.float16) if rows else ()
        return [
            Row(self._ids[row], vector.tobytes(), self._expires_ms[row])
            for row, vector in zip(rows, vectors, strict=True)
        ]

    def vectors(self, rows: NDArray[np.int64]) -> Floats:
        return self._loose_vectors()[rows] if self._index is None else self._index.reconstruct_batch(rows)

    def _append(self, ids: Sequence[str], expires_ms: Sequence[int]) -> None:
        for id, expiry in zip(ids, expires_ms, strict=True):
            self.remove(id)
            self.row_of[id] = len(self._ids)
            self._ids.append(id)
            self._expires_ms.append(expiry)

    def _alive(self, rows: NDArray[np.int64]) -> list[str]:
        return [self._ids[row] for row in rows.tolist() if self._expires_ms[row] != _TOMBSTONE]

    def _loose_vectors(self) -> Floats:
        return np.frombuffer(self._loose, np.float16).reshape(-1, self._backend.dimensions).astype(np.float32)
