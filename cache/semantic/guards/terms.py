"""Guards on the terms that only one of two questions has."""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from unicodedata import normalize

from cache.semantic.guards.doubt import Doubt
from cache.semantic.guards.opposites import NEGATING_PREFIXES, are_opposite
from cache.semantic.guards.reading import Reading, Sort, Term

_COUNTED = (Sort.NUMBER, Sort.IDENTIFIER, Sort.QUOTE)
_MAX_COMPOUND_PARTS = 4
_MAX_NAMES_COMPARED = 4


def unmatched(a: Reading, b: Reading) -> tuple[list[Term], list[Term]]:
    """The terms of each question that the other lacks, however their compounds are spaced."""
    only_a, only_b = _lacking(a, b), _lacking(b, a)
    if only_a and only_b:
        runs_a, runs_b = _runs(a, only_a), _runs(b, only_b)
        shared = runs_a.keys() & runs_b.keys()
        only_a -= {place for run in shared for place in runs_a[run]}
        only_b -= {place for run in shared for place in runs_b[run]}
    return [a.terms[place] for place in sorted(only_a)], [b.terms[place] for place in sorted(only_b)]


def term_doubts(only_a: list[Term], only_b: list[Term]) -> Iterator[Doubt]:
    # When little else differs, an added word is the point of the question and not a turn of phrase.
    is_close = sum(term.sort in (Sort.CONTENT, Sort.NAME) for term in only_a + only_b) <= 2
    for sort in (Sort.NUMBER, Sort.IDENTIFIER, Sort.QUOTE, Sort.TIME, Sort.NAME):
        keys_a, keys_b = _keys(only_a, sort), _keys(only_b, sort)
        if keys_a or keys_b:
            yield Doubt(sort.value, _is_hard(sort, keys_a, keys_b, is_alone=not (only_a and only_b)))
    words_a = _keys(only_a, Sort.CONTENT, Sort.GENERIC)
    words_b = _keys(only_b, Sort.CONTENT, Sort.GENERIC)
    if is_close and _oppose(only_a, only_b):
        yield Doubt("opposite", hard=True)
    elif (words_a and only_b) or (words_b and only_a):
        yield Doubt("content", hard=False)
    elif _keys(only_a + only_b, Sort.CONTENT):
        yield Doubt("addition", hard=False)


def _lacking(a: Reading, b: Reading) -> set[int]:
    spare = Counter(term.key for term in b.terms)
    places = set()
    for place, term in enumerate(a.terms):
        # Saying a word twice adds nothing, except in "1 + 1" and "the father of my father".
        is_counted = term.sort in _COUNTED or (a.language == "en" and term.clause == 0 and term.role == "of")
        if term.key not in spare or (is_counted and spare[term.key] <= 0):
            places.add(place)
        else:
            spare[term.key] -= 1
    return places


def _runs(reading: Reading, lacking: set[int]) -> dict[str, range]:
    """Each short run of words that holds a lacking one, written without spaces."""
    runs = {}
    for start in range(len(reading.terms)):
        run, is_lacking = "", False
        for end, term in enumerate(reading.terms[start : start + _MAX_COMPOUND_PARTS], start):
            if term.sort in _COUNTED:
                break
            run += term.key
            is_lacking = is_lacking or end in lacking
            if is_lacking:
                runs[run] = range(start, end + 1)
    return runs


def _keys(terms: list[Term], *sorts: Sort) -> list[str]:
    return [term.key for term in terms if term.sort in sorts]


def _is_hard(sort: Sort, keys_a: list[str], keys_b: list[str], *, is_alone: bool) -> bool:
    if keys_a and keys_b:
        return sort is not Sort.NAME or not _are_respelt(keys_a, keys_b)
    if sort is Sort.NUMBER:
        # "One" is as often an article as a count.
        return is_alone and set(keys_a + keys_b) != {"1"}
    return sort in (Sort.IDENTIFIER, Sort.QUOTE) or is_alone


def _are_respelt(names_a: list[str], names_b: list[str]) -> bool:
    """Whether Hangul names differ as two transcriptions of one foreign name do (깃허브, 깃헙)."""
    one, other = sorted(
        normalize("NFD", "".join(names[:_MAX_NAMES_COMPARED])) for names in (names_a, names_b)
    )
    return not one.isascii() and not other.isascii() and SequenceMatcher(None, one, other).ratio() >= 0.8


def _oppose(only_a: list[Term], only_b: list[Term]) -> bool:
    if len(only_a) + len(only_b) == 1:
        # Kiwi splits 비공개 into its prefix and 공개.
        key = (only_a + only_b)[0].key
        return key in NEGATING_PREFIXES and not key.isascii()
    return any(are_opposite(x.key, y.key) for x in only_a[:4] for y in only_b[:4])
