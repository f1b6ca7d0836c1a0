"""A question among its nearest entries: which group of equivalent answers it leans to, and how clearly."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cache.semantic.folding import fold
from cache.semantic.learning.wording import Floats, dense_part, gram_table, unit, words_of

NUM_NEIGHBOURS = 32
_RIDGE = 0.1

FEATURES = (
    "support",
    "rival_support",
    "log_group_size",
    "is_alone",
    "novelty",
    "cosine",
    "rival_cosine",
    "wording",
    "rival_wording",
    "wording_in_group",
    "wording_only_in_rivals",
    "crowding",
    "support_times_likeness",
    "log_distance",
    "share_alone",
)


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    vector: Floats  # From `index_vector`.

    @property
    def digest(self) -> str:
        """Names the question in an entry's `refused_for`."""
        return hashlib.blake2b(fold(self.text).encode(), digest_size=8).hexdigest()


@dataclass(frozen=True, slots=True)
class Neighbour:
    id: str
    text: str
    vector: Floats
    group: str  # Entries whose answers were found equivalent share it. At first it is the entry's own id.
    generic: bool = False
    refused_for: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Group:
    members: tuple[int, ...]  # Positions among the neighbours, nearest first.
    support: float


class Neighbourhood:
    """Fits a small kernel regression to the neighbours, each group against the rest.

    Unlike a vote, it discounts near-duplicates and weighs what tells the nearby groups apart.
    """

    def __init__(self, question: Question, neighbours: Sequence[Neighbour]) -> None:
        self.neighbours = neighbours
        self.question_words, *self.words = (words_of(item.text) for item in (question, *neighbours))
        dense = dense_part(np.stack([question.vector, *(neighbour.vector for neighbour in neighbours)]))
        table = gram_table([self.question_words, *self.words])
        table = table[:, table.any(axis=0)]
        grams = unit(table)
        cosines, wordings = dense @ dense.T, grams @ grams.T
        likenesses = (cosines + wordings) / 2
        self.cosine, self.wording, self._likeness = cosines[0, 1:], wordings[0, 1:], likenesses[0, 1:]

        kernel = np.exp(likenesses - 1)
        pull = np.linalg.solve(kernel[1:, 1:] + _RIDGE * np.eye(len(neighbours)), kernel[0, 1:])
        self._novelty = 1 - pull @ kernel[0, 1:]
        members: dict[str, list[int]] = {}
        for position in np.argsort(-self._likeness).tolist():
            members.setdefault(neighbours[position].group, []).append(position)
        pulls = pull.tolist()
        groups = [Group(tuple(found), sum(pulls[i] for i in found)) for found in members.values()]
        self.groups = sorted(groups, key=lambda group: -group.support)

        # For each n-gram of the question: who has it, and how rare it is around here.
        self._has_gram = table[1:, table[0] > 0]
        rarity = np.log((len(neighbours) + 2) / (self._has_gram.sum(axis=0) + 1))
        self._gram_weight = rarity / max(rarity.sum(), 1e-9)

    def group_of(self, position: int) -> Group:
        return next(group for group in self.groups if position in group.members)

    def features(self, group: Group) -> tuple[float, ...]:
        """Values for `FEATURES`, on whether this group's answer serves the question."""
        inside = np.zeros(len(self.neighbours), bool)
        inside[list(group.members)] = True
        in_group = self._has_gram[inside].any(axis=0)
        in_rivals = self._has_gram[~inside].any(axis=0)
        likeness = self._likeness[group.members[0]]
        cosine, wording = self.cosine[inside].max(), self.wording[inside].max()
        # With no rival in sight, one is assumed a little beyond the farthest neighbour.
        rival_cosine = self.cosine[~inside].max(initial=self.cosine.min() - 0.1)
        rival_wording = self.wording[~inside].max(initial=self.wording.min() / 2)
        values = (
            group.support,
            max((other.support for other in self.groups if other is not group), default=0.0),
            np.log(len(group.members)),
            len(group.members) == 1,
            self._novelty,
            cosine,
            rival_cosine,
            wording,
            rival_wording,
            self._gram_weight @ in_group,
            self._gram_weight @ (in_rivals & ~in_group),
            self._likeness.mean(),
            group.support * likeness,
            np.log(1.02 - likeness),
            sum(len(other.members) == 1 for other in self.groups) / len(self.neighbours),
        )
        return tuple(round(float(value), 4) for value in values)
