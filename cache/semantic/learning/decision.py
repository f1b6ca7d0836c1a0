"""Whether a stored answer serves a question. This is the only part of learning on the request path."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import numpy as np
from msgspec.structs import replace

from cache.semantic.folding import fold
from cache.semantic.guards import Doubt
from cache.semantic.learning.calibration import Calibration
from cache.semantic.learning.evidence import Case
from cache.semantic.learning.neighbourhood import Neighbour, Neighbourhood, Question
from cache.semantic.learning.settings import LearningSettings
from cache.semantic.learning.wording import is_minimal_pair

# The guards' doubts about serving the question with the answer to this other text.
DoubtsAbout = Callable[[str], Sequence[Doubt]]

_MATTERS_OF_WORDING = ("content", "addition", "question", "tense", "person")
_MAX_TRIES = 3  # Bounds the guards' work.
_UNSCORED_RISKS = {True: 0.02, False: 0.5}  # By whether the threshold is passed.


class Reason(StrEnum):
    SAME_TEXT = "same_text"
    THRESHOLD = "threshold"
    LEARNED = "learned"
    EMPTY = "empty"
    GUARDED = "guarded"
    RISKY = "risky"
    UNAUDITED = "unaudited"


_HITS = (Reason.SAME_TEXT, Reason.THRESHOLD, Reason.LEARNED)


@dataclass(frozen=True, slots=True)
class Decision:
    reason: Reason
    question: Question
    around: Neighbourhood | None = None
    position: int | None = None
    case: Case | None = None
    audit: bool = False  # Generate a fresh answer although this is a hit, and review it.

    @property
    def candidate(self) -> Neighbour | None:
        return None if self.around is None or self.position is None else self.around.neighbours[self.position]

    @property
    def hit(self) -> Neighbour | None:
        """The entry whose answer to serve."""
        return self.candidate if self.reason in _HITS else None


def decide(
    question: Question,
    neighbours: Sequence[Neighbour],
    doubts_about: DoubtsAbout,
    calibration: Calibration,
    settings: LearningSettings,
    *,
    now_s: float,
    draw: float,
    shadow: bool = False,
) -> Decision:
    """`draw` is uniform in [0, 1). In `shadow` nothing is served, so every hit is audited."""
    if not neighbours:
        return Decision(Reason.EMPTY, question)
    around = Neighbourhood(question, neighbours)
    candidates = _Candidates(question, around, doubts_about, calibration, settings)
    if (position := candidates.same_text()) is not None:
        return Decision(Reason.SAME_TEXT, question, around, position)

    reason, case = Reason.GUARDED, None
    unchecked_s = now_s - calibration.checked_s
    if (position := candidates.best()) is not None:
        reason, case = Reason.RISKY, candidates.case(position)
        if _is_admitted(case, calibration):
            audited = unchecked_s <= settings.audit_timeout_s
            reason = Reason.LEARNED if audited else Reason.UNAUDITED
            if case.passes_threshold:
                reason = Reason.THRESHOLD
    may_fall_back = reason not in _HITS and not calibration.threshold_withdrawn
    if may_fall_back and (nearest := candidates.within_threshold()) is not None:
        reason, position, case = Reason.THRESHOLD, nearest, candidates.case(nearest)
    if case is None or reason not in _HITS:
        return Decision(reason, question, around, position, case)

    rate = 1.0 if shadow else _audit_rate(case.risk, unchecked_s, calibration, settings)
    return Decision(reason, question, around, position, replace(case, hit=True, audit_rate=rate), draw < rate)


def _is_admitted(case: Case, calibration: Calibration) -> bool:
    scorer = calibration.scorer
    return scorer is not None and case.risk <= calibration.max_risk and {*case.doubts} <= {*scorer.doubt_kinds}


def _audit_rate(risk: float, unchecked_s: float, calibration: Calibration, settings: LearningSettings) -> float:
    if unchecked_s > settings.audit_timeout_s / 2:
        return settings.max_audit_rate
    # In proportion to a label's standard deviation, which gives the narrowest interval for the cost.
    rate = calibration.audit_rate * math.sqrt(risk / settings.max_error)
    return min(max(rate, settings.min_audit_rate), settings.max_audit_rate)


class _Candidates:
    """Picks neighbours that may be served, asking the guards about as few as it can."""

    def __init__(
        self,
        question: Question,
        around: Neighbourhood,
        doubts_about: DoubtsAbout,
        calibration: Calibration,
        settings: LearningSettings,
    ) -> None:
        self._question, self._around = question, around
        self._scorer, self._threshold = calibration.scorer, settings.threshold
        self._doubts = cache(lambda position: doubts_about(around.neighbours[position].text))
        digest = question.digest
        self._refused = {item.id for item in around.neighbours if digest in item.refused_for}
        self._refused_groups = {item.group for item in around.neighbours if item.id in self._refused}

    def same_text(self) -> int | None:
        for position, words in enumerate(self._around.words):
            neighbour = self._around.neighbours[position]
            if (
                words == self._around.question_words
                and fold(neighbour.text) == fold(self._question.text)
                and neighbour.group not in self._refused_groups
                and not self._doubts(position)
            ):
                return position
        return None

    def within_threshold(self) -> int | None:
        for position in np.argsort(-self._around.cosine)[:_MAX_TRIES].tolist():
            refused = self._around.neighbours[position].group in self._refused_groups
            if not refused and self._passes_threshold(position):
                return int(position)
        return None

    def best(self) -> int | None:
        """The member to serve from the best-supported group, unless the guards rule that group out."""
        around = self._around
        members = around.groups[0].members
        if around.neighbours[members[0]].group in self._refused_groups:
            return None
        if self._is_near_miss(members):
            return None
        for member in members[:_MAX_TRIES]:
            if not around.neighbours[member].generic and not any(doubt.hard for doubt in self._doubts(member)):
                return member
        return None

    def case(self, position: int) -> Case:
        passes = self._passes_threshold(position)
        case = Case(
            features=self._around.features(self._around.group_of(position)),
            doubts=tuple(sorted({str(doubt.kind) for doubt in self._doubts(position)})),
            passes_threshold=passes,
            risk=_UNSCORED_RISKS[passes],
            hit=False,
            audit_rate=1.0,
        )
        return replace(case, risk=float(self._scorer.risks([case])[0])) if self._scorer else case

    def _is_near_miss(self, members: Sequence[int]) -> bool:
        """Where a doubt is all that tells the question from a member, it may be just what the asker means.

        No score overrules that, nor may a vaguer member stand in: the group must be seen to vary that way.
        """
        words = set(self._around.question_words)
        members_words = {member: set(self._around.words[member]) for member in members}
        twins = [member for member in members if is_minimal_pair(words, members_words[member])][:_MAX_TRIES]
        in_any, in_all = set.union(*members_words.values()), set.intersection(*members_words.values())
        varies_so = in_all <= words <= in_any and len(members) > 1
        excused = _MATTERS_OF_WORDING if varies_so else ()
        return bool(twins) and all(
            any(doubt.hard or doubt.kind not in excused for doubt in self._doubts(twin)) for twin in twins
        )

    def _passes_threshold(self, position: int) -> bool:
        return bool(self._around.cosine[position] >= self._threshold) and not self._doubts(position)
