"""Guards on the terms that only one of two questions has."""

from collections import Counter
from collections.abc import Iterator

from cache.semantic.guards.doubt import Doubt
from cache.semantic.guards.opposites import NEGATING_PREFIXES, are_opposite
from cache.semantic.guards.reading import Reading, Sort, Term

_COUNTED = (Sort.NUMBER, Sort.IDENTIFIER, Sort.QUOTE)
_MAX_COMPOUND_PARTS = 4
# With no more differing terms than this, the difference is the point and not a turn of phrase.
_MAX_CLOSE_TERMS = 2


def unmatched(a: Reading, b: Reading) -> tuple[list[Term], list[Term]]:
    """The terms of each question that the other lacks, however their compounds are spaced."""
    only_a, only_b = _lacking(a, b), _lacking(b, a)
    if only_a and only_b:
        runs_a, runs_b = _runs(a, only_a), _runs(b, only_b)
        shared = runs_a.keys() & runs_b.keys()
        only_a -= {place for run in shared for place in runs_a[run]}
        only_b -= {place for run in shared for place in runs_b[run]}
    return [a.terms[place] for place in sorted(only_a)], [b.terms[place] for place in sorted(only_b)]


def term_doubts(a: Reading, b: Reading, only_a: list[Term], only_b: list[Term]) -> Iterator[Doubt]:
    for sort in (Sort.NUMBER, Sort.IDENTIFIER, Sort.QUOTE, Sort.TIME, Sort.NAME):
        if _keys(only_a + only_b, sort):
            yield Doubt(sort.value, _is_hard(sort, a, b, only_a, only_b))
    is_close = len(only_a + only_b) <= _MAX_CLOSE_TERMS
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


def _is_hard(sort: Sort, a: Reading, b: Reading, only_a: list[Term], only_b: list[Term]) -> bool:
    """Whether the questions surely differ in terms of this sort, of which at least one lacks a match."""
    keys_a, keys_b = _keys(only_a, sort), _keys(only_b, sort)
    if sort is Sort.NAME and any(
        _abbreviates(x, y) or _abbreviates(y, x) for x in keys_a[:4] for y in keys_b[:4]
    ):
        return False
    is_replaced = len(only_a) == len(only_b) == 1
    if (keys_a and keys_b and (sort in _COUNTED or is_replaced)) or (is_replaced and sort is Sort.IDENTIFIER):
        return True
    # A word that the other text holds too was only split or tagged otherwise there.
    if sort is not Sort.NUMBER:
        keys_a = [key for key in keys_a if letters(key) not in b.letters or not letters(key)]
        keys_b = [key for key in keys_b if letters(key) not in a.letters or not letters(key)]
    if keys_a and keys_b:
        return True
    # "One" is as often an article as a count.
    added = set(keys_a + keys_b) - {"1"}
    if sort is Sort.IDENTIFIER and any(char.isdigit() for key in added for char in key):
        return True
    num_other_terms = sum(term.sort not in (sort, Sort.TIME, Sort.GENERIC) for term in only_a + only_b)
    return bool(added) and num_other_terms <= (0 if sort is Sort.TIME else 1)


def letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _abbreviates(short: str, name: str) -> bool:
    """Whether `short` picks letters from all through `name`, as 페북 does from 페이스북."""
    rest = iter(name)
    is_short = 2 * len(short) <= len(name) and short[0] == name[0] and not name.startswith(short)
    return is_short and all(letter in rest for letter in short)


def _oppose(only_a: list[Term], only_b: list[Term]) -> bool:
    if len(only_a) + len(only_b) == 1:
        # Kiwi splits 비공개 into its prefix and 공개.
        key = (only_a + only_b)[0].key
        return key in NEGATING_PREFIXES and not key.isascii()
    return any(are_opposite(x.key, y.key) for x in only_a for y in only_b)
