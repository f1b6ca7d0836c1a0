"""Labels from people: a client's report, an operator's verdict on a sample, a file of labelled pairs."""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from cache.semantic.embedder import Embedder
from cache.semantic.index import VectorIndex
from cache.semantic.learning import (
    NUM_NEIGHBOURS,
    LearningSettings,
    Observation,
    Question,
    client_report,
    operator_verdict,
)
from cache.semantic.matcher import Matcher
from cache.semantic.records import Records
from cache.semantic.teaching.ledger import Ledger
from cache.semantic.teaching.samples import Samples
from cache.semantic.teaching.tuning import ScoredPair, curve, recommend
from cache.semantic.threshold import cosine


class Feedback:
    def __init__(
        self,
        embedder: Embedder,
        index: VectorIndex,
        records: Records,
        matcher: Matcher,
        ledger: Ledger,
        samples: Samples,
        settings: LearningSettings,
        clock: Callable[[], float],
    ) -> None:
        self._embedder, self._index, self._records, self._matcher = embedder, index, records, matcher
        self._ledger, self._samples, self._settings, self._clock = ledger, samples, settings, clock

    async def report_wrong(self, tenant: str, entry_id: str, text: str) -> bool:
        entry = (await self._records.read([entry_id])).get(entry_id)
        if entry is None or entry.tenant != tenant or (question := await self._embedder.embed(text)) is None:
            return False
        ids = await self._index.search(entry.partition, question.vector, NUM_NEIGHBOURS)
        nearby = await self._records.nearby(ids)
        calibration = self._ledger.account(tenant).calibration
        ruling = await self._matcher.match(
            question, nearby.neighbours, "learned", calibration, may_audit=False
        )
        # A report is evidence only once, and only about a hit that would really be served.
        is_new = await self._records.refuse(entry_id, question.digest)
        if is_new and ruling.case and ruling.hit and ruling.hit.id == entry_id:
            await self._record(tenant, [client_report(ruling.case, now_s=self._clock())])
        return True

    async def review(self, sample_id: str, correct: bool) -> bool:
        if (hit := await self._samples.take(sample_id)) is None:
            return False
        question, other = await self._embedder.embed_many([hit.sample.question, hit.served.question])
        if question and not correct:
            await self._records.refuse(hit.served.id, question.digest)
        if hit.case is not None:
            await self._record(hit.sample.tenant, [operator_verdict(hit.case, correct, now_s=self._clock())])
        elif question and other and (label := await self._matcher.label(question, other, correct)):
            await self._record(hit.sample.tenant, [label])
        return True

    async def calibrate(
        self, tenant: str, pairs: Sequence[tuple[str, str, bool]], store: bool
    ) -> dict[str, Any]:
        texts = list({text for a, b, _ in pairs for text in (a, b)})
        questions = dict(zip(texts, await self._embedder.embed_many(texts), strict=True))
        embedded = [(questions[a], questions[b], same) for a, b, same in pairs]
        scored = [await self._score(*pair) for pair in embedded]
        points = await asyncio.to_thread(curve, scored)
        best = recommend(points, self._settings.max_error)
        return {
            "pairs": [asdict(pair) for pair in scored],
            "curve": [asdict(point) for point in points],
            "max_error": self._settings.max_error,
            "recommended_threshold": best.threshold if best else None,
            "num_too_long": sum(pair.similarity is None for pair in scored),
            "num_stored": await self._store_labels(tenant, embedded) if store else 0,
        }

    async def _score(self, a: Question | None, b: Question | None, same: bool) -> ScoredPair:
        if a is None or b is None:
            return ScoredPair(same, None, [])
        return ScoredPair(
            same, cosine(a, b), [doubt.kind for doubt in await self._matcher.doubts(a.text, b.text)]
        )

    async def _store_labels(
        self, tenant: str, pairs: Sequence[tuple[Question | None, Question | None, bool]]
    ) -> int:
        # Shuffled, since the end of the log counts most and files are often sorted by label.
        chosen = random.Random(0).sample(pairs, min(len(pairs), self._settings.max_observations // 2))
        labels = [await self._matcher.label(a, b, same) for a, b, same in chosen if a and b]
        stored = [label for label in labels if label]
        await self._record(tenant, stored)
        return len(stored)

    async def _record(self, tenant: str, observations: Sequence[Observation]) -> None:
        await self._ledger.append(tenant, observations)
        await self._ledger.sync()
