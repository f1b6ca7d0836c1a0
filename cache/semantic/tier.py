"""The semantic tier: finds a stored answer for a question that is worded differently."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from cache.link import RedisUnavailable
from cache.semantic.batching import Worker
from cache.semantic.embedder import Embedder, Encoder
from cache.semantic.follower import Follower
from cache.semantic.guards import Guards
from cache.semantic.index import Backend, VectorIndex
from cache.semantic.learning import NUM_NEIGHBOURS
from cache.semantic.messages import Ask, Finding, Query
from cache.semantic.records import Records
from cache.semantic.settings import SemanticSettings
from cache.semantic.threshold import match_by_threshold
from cache.store import Store


class SemanticTier:
    def __init__(self, settings: SemanticSettings, store: Store, ask: Ask) -> None:
        self._settings, self._store = settings, store
        self._worker = Worker("guards")

    async def start(self) -> None:
        encoder = await asyncio.to_thread(Encoder, self._settings)
        self._guards = await asyncio.to_thread(Guards)
        self._embedder = Embedder(encoder)
        self._index = VectorIndex(Backend(encoder.dimensions, encoder.device), self._settings.max_entries)
        self._records = Records(self._store, encoder.version)
        self._follower = follower = Follower(self._records, self._index, self._embedder, lambda record: None)
        with suppress(RedisUnavailable):
            await follower.follow()
            await follower.rescan_if_needed()
        jobs = (follower.follow, follower.rescan_if_needed, follower.work_off_backlog, self._index.compact)
        self._tasks = [asyncio.create_task(_repeat(job, 0.2)) for job in jobs]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for part in (self._follower, self._embedder, self._index, self._worker):
            await part.close()

    async def find(self, query: Query) -> Finding:
        question, _ = await asyncio.gather(self._embedder.embed(query.text), self._follower.catch_up())
        if question is None:
            return Finding(None, "too_long", indexable=False)
        ids = await self._index.search(query.partition, question.vector, NUM_NEIGHBOURS)
        nearby = await self._records.nearby(ids, query.requester, query.max_age_s)
        guards = self._guards
        match = await self._worker.run(
            match_by_threshold,
            question,
            nearby.neighbours,
            guards,
            self._settings.threshold,
        )
        served = match.hit.id if match.hit and query.mode != "shadow" else None
        return Finding(served, match.reason, match.similarity, self._records.fields_for(question, None))

    async def status(self) -> dict[str, Any]:
        return {
            "device": self._embedder.encoder.device,
            "num_entries": self._index.num_entries,
            "num_partitions": self._index.num_partitions,
        }


async def _repeat(job: Callable[[], Awaitable[None]], interval_s: float) -> None:
    while True:
        with suppress(RedisUnavailable):
            await job()
        await asyncio.sleep(interval_s)
