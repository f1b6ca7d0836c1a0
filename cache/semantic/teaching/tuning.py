"""From labelled pairs to hits against errors by threshold, and the threshold to recommend."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import betaincinv

_THRESHOLDS = [percent / 100 for percent in range(50, 101)]


@dataclass(frozen=True, slots=True)
class ScoredPair:
    same: bool
    similarity: float | None  # None if a text is too long to embed.
    doubts: list[str]


@dataclass(frozen=True, slots=True)
class Point:
    """What the guarded threshold would do with the pairs."""

    threshold: float
    num_hits: int
    num_wrong: int
    hit_rate: float  # The share of the same pairs that hit.
    wrong_share: float
    wrong_share_high: float  # One-sided, at 95%.
    num_unguarded_hits: int
    num_unguarded_wrong: int


def curve(pairs: Sequence[ScoredPair]) -> list[Point]:
    num_same = sum(pair.same for pair in pairs)
    points = []
    for threshold in _THRESHOLDS:
        close = [pair for pair in pairs if pair.similarity is not None and pair.similarity >= threshold]
        hits = [pair for pair in close if not pair.doubts]
        num_right = sum(pair.same for pair in hits)
        num_wrong = len(hits) - num_right
        points.append(
            Point(
                threshold=threshold,
                num_hits=len(hits),
                num_wrong=num_wrong,
                hit_rate=num_right / max(num_same, 1),
                wrong_share=num_wrong / max(len(hits), 1),
                wrong_share_high=float(betaincinv(num_wrong + 1, num_right, 0.95)) if num_right else 1.0,
                num_unguarded_hits=len(close),
                num_unguarded_wrong=sum(not pair.same for pair in close),
            )
        )
    return points


def recommend(points: Sequence[Point], max_error: float) -> Point | None:
    """The most right hits within the budget, at the highest threshold that gets them."""
    allowed = [point for point in points if point.num_hits and point.wrong_share <= max_error]
    return max(allowed, key=lambda point: (point.hit_rate, point.threshold), default=None)
