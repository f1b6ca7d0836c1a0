"""A gateway's calls to the semantic tier: no more at once than it can answer, and none past the deadline."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace

from cache.background import Background
from cache.deadline import Deadline
from cache.semantic.messages import Finding, Query, Receipt, SemanticCalls, SemanticUnavailable
from cache.semantic.window import Window
from cache.streaks import BARREN, MissStreaks

# For each tenant. An engine too slow to check in time must not be buried under checks.
_MAX_LATE_CHECKS = 2
_MAX_RECEIPTS = 1000


class SemanticLine:
    def __init__(self, semantic: SemanticCalls, background: Background) -> None:
        self._semantic, self._background = semantic, background
        self._window, self.streaks = Window(), MissStreaks()
        self._num_late: Counter[str] = Counter()
        self._receipts = deque[Receipt](maxlen=_MAX_RECEIPTS)
        self._noting: asyncio.Task[None] | None = None

    async def find(self, query: Query, deadline: Deadline) -> Finding:
        # An approved answer must be found, however rarely.
        is_promising = query.approved != "no" or self.streaks.of(query.partition) < BARREN
        with deadline as left_s:
            if not self._window.admits(left_s, query.asker.labels.tenant, is_promising):
                return Finding(None, "overloaded")
            try:
                with self._window.slot(left_s):
                    async with asyncio.timeout(left_s):
                        return await self._semantic.find(query)
            except (TimeoutError, SemanticUnavailable):
                deadline.note_fault("semantic")
                return Finding(None, "semantic_fault")

    async def check(
        self, query: Query, found: Finding, deadline: Deadline
    ) -> tuple[Finding, asyncio.Task[Finding] | None]:
        """Settles what `find` left to the judge. A check that is late goes on, and is returned too."""
        if found.then != "check":
            return found, None
        if self._num_late[tenant := query.asker.labels.tenant] >= _MAX_LATE_CHECKS:
            return found, None
        with deadline as left_s:
            checking = self._background.run(self._check(replace(query, known=found.fields), left_s))
            await asyncio.wait([checking], timeout=left_s)
        if checking.done():
            return checking.result(), None
        self._num_late[tenant] += 1
        checking.add_done_callback(lambda _: self._num_late.subtract([tenant]))
        return found, checking

    def note_hit(self, receipt: Receipt) -> None:
        """Those that come during one call go together in the next."""
        self._receipts.append(receipt)
        if self._noting is None or self._noting.done():
            self._noting = self._background.run(self._note_hits())

    def compare(self, query: Query, fresh_answer: str) -> None:
        async def compare() -> None:
            with suppress(SemanticUnavailable):
                await self._semantic.compare(query, fresh_answer)

        self._background.run(compare())

    async def _note_hits(self) -> None:
        while receipts := list(self._receipts):
            self._receipts.clear()
            with suppress(SemanticUnavailable):
                await self._semantic.note_hits(receipts)

    async def _check(self, query: Query, wait_s: float) -> Finding:
        try:
            return await self._semantic.check(query, wait_s)
        except SemanticUnavailable:
            return Finding(None, "check_failed", fields=query.known)
