"""Finds registered texts that differ from a given one only in line ends, trailing spaces or Unicode form."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from engine.prompts.prompt import Prompt

WINDOW_CHARS = 192
EDGE_CHARS = 32
# Normalising a run of combining marks takes quadratic time, and no language has runs this long.
_SYMBOL = r"[^\w\x00-\x7f]"
LONG_SYMBOL_RUN = re.compile(rf"(?<!{_SYMBOL}){_SYMBOL}{{512}}")


def fold(text: str) -> str:
    if not unicodedata.is_normalized("NFC", text) and not LONG_SYMBOL_RUN.search(text):
        text = unicodedata.normalize("NFC", text)
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return "\n".join([line.rstrip(" \t") for line in lines]).rstrip("\n")


def _edges(text: str) -> tuple[str, str]:
    """Both ends of `fold(text)`, without reading the middle."""
    start, end = fold(text[:WINDOW_CHARS]), fold(text[-WINDOW_CHARS:])
    # Characters next to a window's cut may fold differently, so a margin must be left over.
    if min(len(start), len(end)) < 1.5 * EDGE_CHARS:
        start = end = fold(text)
    return start[:EDGE_CHARS], end[-EDGE_CHARS:]


class Spellings:
    def __init__(self, prompts: Iterable[Prompt]) -> None:
        self._by_edges: dict[tuple[str, str], list[Prompt]] = {}
        self._folded: dict[str, str] = {}
        for prompt in prompts:
            self._by_edges.setdefault(_edges(prompt.text), []).append(prompt)

    def matches(self, text: str) -> Sequence[Prompt]:
        """In the order given, but those equal byte for byte first."""
        candidates = self._by_edges.get(_edges(text)) if self._by_edges else None
        if not candidates:
            return ()
        is_registered = any(prompt.text == text for prompt in candidates)
        folded = self._fold_registered(text) if is_registered else fold(text)
        found = [prompt for prompt in candidates if self._fold_registered(prompt.text) == folded]
        return sorted(found, key=lambda prompt: prompt.text != text)

    def _fold_registered(self, text: str) -> str:
        if text not in self._folded:
            self._folded[text] = fold(text)
        return self._folded[text]
