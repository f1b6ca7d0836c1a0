"""Labels from people: a client's report, an operator's verdict, a file of labelled pairs."""

from cache.semantic.guards import Reader
from cache.semantic.learning.calibration import Calibration
from cache.semantic.learning.decision import decide
from cache.semantic.learning.evidence import Case, Outcome, Source
from cache.semantic.learning.neighbourhood import Neighbour, Question
from cache.semantic.settings import LearningSettings


def client_report(case: Case, *, now_s: float) -> Outcome:
    """It stands for itself alone: clients report wrong hits and never right ones."""
    return Outcome(now_s, Source.REPORT, case, right=False)


def operator_verdict(case: Case, right: bool, *, now_s: float) -> Outcome:
    return Outcome(now_s, Source.OPERATOR, case, right=right)


def labelled_pair(
    question: Question,
    other: Question,
    same: bool,
    guards: Reader,
    settings: LearningSettings,
    *,
    now_s: float,
) -> Outcome | None:
    """The pair as a lookup in a cache of one entry; None if no score could change that lookup."""
    neighbour = Neighbour("other", other.text, other.vector, "other")
    no_hits = Calibration(threshold_withdrawn=True)
    case = decide(question, [neighbour], guards, no_hits, settings, now_s=now_s, draw=1.0).case
    return None if case is None else Outcome(now_s, Source.LABELLED, case, right=same)
