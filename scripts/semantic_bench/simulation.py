"""The learning cache with memory in place of Redis, and labels in place of the model and its judge."""

import hashlib
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import faiss
import numpy as np

from cache.semantic.learning import (
    NUM_NEIGHBOURS,
    Calibration,
    Comparison,
    ControlMaterial,
    Decision,
    LearningSettings,
    Lesson,
    Neighbour,
    Observation,
    Question,
    Reader,
    calibrate,
    decide,
    review,
)


@dataclass(frozen=True)
class Request:
    question: Question
    label: str  # Equal labels mean that one answer serves both.
    partition: str = ""


@dataclass(frozen=True)
class Judge:
    """Reads the label out of each answer. Its mistakes are fixed for a pair, so asking again is no help."""

    false_different: float = 0.0
    false_same: float = 0.0
    dropped: float = 0.0
    seed: int = 0

    def __call__(self, comparison: Comparison) -> bool | None:
        pair = sorted((comparison.answer, comparison.other_answer))
        digest = hashlib.blake2b(repr((self.seed, pair)).encode(), digest_size=8).digest()
        slip, drop = (int.from_bytes(half) / 2**32 for half in (digest[:4], digest[4:]))
        if drop < self.dropped:
            return None
        if label_of(pair[0]) == label_of(pair[1]):
            return slip >= self.false_different
        return slip < self.false_same


def label_of(answer: str) -> str:
    return answer.rpartition(" #")[0]


class SimulatedCache:
    """One tenant, one request a second. No two answers are identical, so every comparison costs a call."""

    def __init__(
        self,
        guards: Reader,
        judge: Callable[[Comparison], bool | None],
        settings: LearningSettings | None = None,
        *,
        seed: int = 0,
        review_delay: int = 10,  # In requests.
        refit_every: int = 30,  # In new observations.
    ) -> None:
        self.settings = settings or LearningSettings()
        self.judge = judge
        self.calibration = Calibration()
        self.log: deque[Observation] = deque(maxlen=self.settings.max_observations)
        self.entries: dict[str, Neighbour] = {}
        self.answers: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self.decision_cpu_s = 0.0
        self.now_s = self._num_unfitted = 0
        self._guards, self._random = guards, random.Random(seed)
        self._review_delay, self._refit_every = review_delay, refit_every
        self._indexes: dict[str, tuple[faiss.Index, list[str]]] = {}
        self._unreviewed: deque[tuple[int, Request, Decision, str]] = deque()

    def ask(self, request: Request) -> Decision:
        """An audited hit is treated as a miss: the model answers, and its answer is stored."""
        self.now_s += 1
        while self._unreviewed and self._unreviewed[0][0] + self._review_delay < self.now_s:
            self._review(*self._unreviewed.popleft()[1:])
        if self._num_unfitted >= self._refit_every:
            self._num_unfitted = 0
            self.calibration = calibrate(list(self.log), self.settings)
        decision = self.look_up(request)
        if decision.hit is None or decision.audit:
            self._unreviewed.append((self.now_s, request, decision, self._store(request)))
        return decision

    def look_up(self, request: Request) -> Decision:
        neighbours = self._search(request.partition, request.question.vector, NUM_NEIGHBOURS)
        started_s = time.process_time()
        decision = decide(
            request.question,
            neighbours,
            self._guards,
            self.calibration,
            self.settings,
            now_s=self.now_s,
            draw=self._random.random(),
        )
        self.decision_cpu_s += time.process_time() - started_s
        return decision

    def is_wrong(self, request: Request, decision: Decision) -> bool:
        return decision.hit is not None and label_of(self.answers[decision.hit.id]) != request.label

    def _search(self, partition: str, vector: np.ndarray, count: int) -> list[Neighbour]:
        if partition not in self._indexes:
            return []
        index, ids = self._indexes[partition]
        _, found = index.search(vector[None], min(count, len(ids)))
        return [self.entries[ids[position]] for position in found[0].tolist()]

    def _generate(self, request: Request) -> str:
        self.counts["generations"] += 1
        return f"{request.label} #{self.counts['generations']}"

    def _store(self, request: Request) -> str:
        question, entry_id = request.question, str(len(self.entries))
        self.entries[entry_id] = Neighbour(entry_id, question.text, question.vector, group=entry_id)
        self.answers[entry_id] = self._generate(request)
        if request.partition not in self._indexes:
            self._indexes[request.partition] = faiss.IndexFlatIP(len(question.vector)), []
        index, ids = self._indexes[request.partition]
        index.add(question.vector[None])
        ids.append(entry_id)
        return entry_id

    def _review(self, request: Request, decision: Decision, entry_id: str) -> None:
        controls = None
        if self._random.random() < self.calibration.judge.control_rate:
            (farthest,) = self._search(request.partition, -request.question.vector, 1)
            controls = ControlMaterial(farthest)
        lesson = self._put_to_judge(
            review(
                decision,
                self.answers[entry_id],
                self.answers,
                self.calibration,
                self.settings,
                now_s=self.now_s,
                controls=controls,
            )
        )
        entries = self.entries
        entries[entry_id] = replace(entries[entry_id], group=lesson.group or entry_id, generic=lesson.generic)
        for other_id, group in lesson.regrouped.items():
            entries[other_id] = replace(entries[other_id], group=group)
        if lesson.refused is not None:
            refused_for = entries[lesson.refused].refused_for | {request.question.digest}
            entries[lesson.refused] = replace(entries[lesson.refused], refused_for=refused_for)
        self.log.extend(lesson.observations)
        self._num_unfitted += len(lesson.observations)

    def _put_to_judge(self, steps: Generator[Comparison, bool | None, Lesson]) -> Lesson:
        verdict = None
        while True:
            try:
                comparison = steps.send(verdict)
            except StopIteration as finished:
                lesson: Lesson = finished.value
                return lesson
            self.counts["judge_calls"] += 1
            verdict = self.judge(comparison)
