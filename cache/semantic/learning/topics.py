"""The topic model: which group a message leans to, by kernel ridge regression on the nearest wordings.

Unlike a vote, it discounts near-duplicates and weighs the words that tell these groups apart. It is fitted for
each lookup, so a new wording counts at once and a purged one is forgotten at once.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cache.semantic.embedding.vectors import Question, dense_part, gram_table, unit, words_of
from cache.semantic.groups import Lean, Wording

NUM_NEIGHBOURS = 64
_RIDGE = 0.5
_SHARPNESS = _MEANING_WEIGHT = 2


def leans_of(message: Question, wordings: Sequence[Wording]) -> list[Lean]:
    """One for each group, the best supported first."""
    if not wordings:
        return []
    vectors = np.stack([message.vector, *(wording.vector for wording in wordings)])
    dense = dense_part(vectors)
    kernel = _by_meaning(dense) + _by_spelling([message.text, *(wording.text for wording in wordings)])
    pulls = np.linalg.solve(kernel[1:, 1:] + _RIDGE * np.eye(len(wordings)), kernel[1:, 0]).tolist()
    likenesses, cosines = vectors[1:] @ message.vector, (dense[1:] @ dense[0]).tolist()

    members: dict[str, list[int]] = defaultdict(list)
    for place in np.argsort(-likenesses).tolist():
        members[wordings[place].group].append(place)
    ranked = sorted(((sum(pulls[at] for at in places), places) for places in members.values()), reverse=True)
    first, second = (max(support, 0.0) for support, _ in [*ranked, (0.0, [])][:2])
    return [
        Lean(
            tuple(wordings[place] for place in places),
            support,
            support - (first if rank else second),
            float(likenesses[places[0]]),
            cosines[places[0]],
        )
        for rank, (support, places) in enumerate(ranked)
    ]


def _by_meaning(dense: np.ndarray) -> np.ndarray:
    """Without what all of them share, such as the shop's subject, once there are enough to tell."""
    dense = unit(dense - dense.sum(axis=0) / (len(dense) + 16))
    return np.asarray(_MEANING_WEIGHT * np.exp(_SHARPNESS * (dense @ dense.T - 1)))


def _by_spelling(texts: Sequence[str]) -> np.ndarray:
    """The cosines of TF-IDF over character n-grams, which serve in a language that the embedder sees poorly."""
    table = gram_table([words_of(text) for text in texts])
    grams = table.compress(table.any(axis=0), axis=1).astype(np.float32)
    weighted = unit(grams * (np.log((len(grams) + 1) / grams.sum(axis=0)) + 1))
    return np.asarray(weighted @ weighted.T)
