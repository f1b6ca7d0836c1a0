"""Split Korean into morphemes, with Kiwi."""

import re
from dataclasses import dataclass

from kiwipiepy import Kiwi

from cache.semantic.guards.literals import Piece
from cache.semantic.guards.reading import Sort

_LITERAL = "literal"
STOP = "stop"
_COUNT = re.compile(
    r"([일이삼사오육칠팔구십백천만]{2,}|[일이삼사오칠팔구](?=월|층))(원|월|일|층|년|분|명|개|인분)"
)


@dataclass(frozen=True, slots=True)
class Morpheme:
    form: str
    tag: str
    sort: Sort | None = None


EDGE = Morpheme("", STOP)


class KoreanAnalyser:
    def __init__(self) -> None:
        # The dictionary of phrases would read a film's title where there is a plain sentence.
        self._kiwi = Kiwi(num_workers=1, load_multi_dict=False)
        self._kiwi.tokenize("가")  # The model is built on first use.

    def analyse(self, text: str, pieces: list[Piece]) -> list[Morpheme]:
        """Kiwi's morphemes for the Hangul, and our own pieces for everything else."""
        placed: list[tuple[int, Morpheme]] = []
        hangul: set[int] = set()
        for piece in pieces:
            if piece.sort:
                placed.append((piece.start, Morpheme(piece.text, _LITERAL, piece.sort)))
            elif "가" <= piece.text[0] <= "힣":
                hangul.update(range(piece.start, piece.end))
            else:
                placed.append((piece.start, Morpheme(piece.text.lower(), STOP if piece.is_stop else "SL")))
        # Kiwi cannot be trusted to count characters beyond the basic plane as Python does.
        narrow = "".join(char if char.isprintable() and char <= "\uffff" else " " for char in text)
        placed += [
            (token.start, morpheme)
            for token in self._kiwi.tokenize(narrow)
            if not hangul.isdisjoint(range(token.start, token.start + max(token.len, 1)))
            for morpheme in _split_count(token.form, token.tag.partition("-")[0])
        ]
        return [morpheme for _, morpheme in sorted(placed, key=lambda pair: pair[0])]


def _split_count(form: str, tag: str) -> list[Morpheme]:
    """Kiwi takes some counts, such as 육천원 and 구월, for one noun."""
    if tag in ("NNG", "NNP") and (count := _COUNT.fullmatch(form)):
        return [Morpheme(count[1], "NR"), Morpheme(count[2], "NNB")]
    return [Morpheme(form, tag)]
