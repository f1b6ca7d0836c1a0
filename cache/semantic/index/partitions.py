"""All partitions, behind one thread. Long jobs run in short steps, and searches pass between the steps."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cache.semantic.batching import Worker
from cache.semantic.index.backend import Backend, Floats
from cache.semantic.index.partition import Partition, Row

_STEP_ROWS = 64
_STEP_IDS = 2000

Item = TypeVar("Item")


def steps(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass(slots=True)
class _Rebuild:
    name: str
    old: Partition
    new: Partition
    next_row: int = 0


class VectorIndex:
    """The plain private methods run on the thread. Only they change anything."""

    def __init__(self, backend: Backend, max_entries: int) -> None:
        self.backend, self._max_entries = backend, max_entries
        self._worker = Worker("faiss")
        self._partitions: dict[str, Partition] = {}
        self._partition_of: dict[str, str] = {}
        self._untidy: set[str] = set()
        self._rebuild: _Rebuild | None = None

    @property
    def num_entries(self) -> int:
        return len(self._partition_of)

    @property
    def num_partitions(self) -> int:
        return len(self._partitions)

    def __contains__(self, id: str) -> bool:
        return id in self._partition_of

    def has_partition(self, name: str) -> bool:
        return name in self._partitions

    async def ids(self) -> list[str]:
        return await self._worker.run(lambda: list(self._partition_of))

    async def add(self, rows: Sequence[tuple[str, Row]]) -> None:
        """Each row comes with the name of its partition."""
        for step in steps(rows, _STEP_ROWS):
            await self._worker.run(self._add, step)

    async def remove(self, ids: Sequence[str]) -> None:
        for step in steps(ids, _STEP_IDS):
            await self._worker.run(self._remove, step)

    async def search(self, partition: str, vector: Floats, count: int) -> list[str]:
        """Ids, nearest first."""
        if partition not in self._partitions:
            return []
        return await self._worker.run(self._search, partition, vector, count)

    async def expired(self, now_ms: int) -> list[str]:
        ids: list[str] = []
        for names in steps(await self._worker.run(lambda: list(self._partitions)), _STEP_IDS):
            ids += await self._worker.run(self._expired, names, now_ms)
        return ids

    async def compact(self) -> None:
        """Rebuild the partitions that have many tombstones, or have outgrown their index. One caller only."""
        while untidy := await self._worker.run(self._next_untidy):
            name, old = untidy
            rebuild = _Rebuild(name, old, await self._empty_successor(old))
            while await self._worker.run(self._copy_some, rebuild):
                pass

    async def close(self) -> None:
        await self._worker.close()

    async def _empty_successor(self, old: Partition) -> Partition:
        num_cells = self.backend.num_cells(len(old.row_of))
        if num_cells == 1:
            return Partition(self.backend)
        # Tombstones take their share of the draws, so more are made.
        size = self.backend.sample_size(num_cells) * old.num_rows // max(len(old.row_of), 1)
        rows = np.random.default_rng(0).choice(old.num_rows, min(size, old.num_rows), replace=False).tolist()
        parts = [await self._worker.run(old.live_vectors, step) for step in steps(rows, _STEP_IDS)]
        if sum(map(len, parts)) < num_cells:  # Emptied meanwhile.
            return Partition(self.backend)
        index = await asyncio.to_thread(lambda: self.backend.clustered(np.vstack(parts), num_cells))
        return Partition(self.backend, index, num_cells)

    def _add(self, rows: Sequence[tuple[str, Row]]) -> None:
        self.backend.use_one_core()
        by_partition: dict[str, list[Row]] = defaultdict(list)
        for name, row in {row.id: (name, row) for name, row in rows}.values():
            if name in self._partitions and self._partitions[name].holds(row):
                continue
            self._remove([row.id])
            if self.num_entries < self._max_entries:
                self._partition_of[row.id] = sys.intern(name)
                by_partition[name].append(row)
        for name, added in by_partition.items():
            if name not in self._partitions:
                self._partitions[sys.intern(name)] = Partition(self.backend)
            self._partitions[name].add(added)
            if self._partitions[name].needs_rebuild:
                self._untidy.add(name)

    def _remove(self, ids: Sequence[str]) -> None:
        for id in ids:
            if (name := self._partition_of.pop(id, None)) is None:
                continue
            partition = self._partitions[name]
            partition.remove(id)
            # A rebuild may have copied the row already.
            if self._rebuild and self._rebuild.old is partition:
                self._rebuild.new.remove(id)
            if not partition.row_of:
                del self._partitions[name]
            elif partition.needs_rebuild:
                self._untidy.add(name)

    def _search(self, name: str, vector: Floats, count: int) -> list[str]:
        return self._partitions[name].search(vector, count) if name in self._partitions else []

    def _expired(self, names: Sequence[str], now_ms: int) -> list[str]:
        return [
            id for name in names if name in self._partitions for id in self._partitions[name].expired(now_ms)
        ]

    def _next_untidy(self) -> tuple[str, Partition] | None:
        while self._untidy:
            name = self._untidy.pop()
            if name in self._partitions and self._partitions[name].needs_rebuild:
                return name, self._partitions[name]
        return None

    def _copy_some(self, rebuild: _Rebuild) -> bool:
        """Whether more is left. Rows added meanwhile are at the old end, so the copy reaches them."""
        self._rebuild = None
        if self._partitions.get(rebuild.name) is not rebuild.old:
            return False
        stop = min(rebuild.next_row + _STEP_ROWS, rebuild.old.num_rows)
        if rows := rebuild.old.live_rows(rebuild.next_row, stop):
            rebuild.new.add(rows)
        rebuild.next_row = stop
        if stop < rebuild.old.num_rows:
            self._rebuild = rebuild
            return True
        self._partitions[rebuild.name] = rebuild.new
        self._untidy.add(rebuild.name)
        return False
