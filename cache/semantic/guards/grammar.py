"""Guards on what the function words say: negation, what is asked, tense and person."""

from collections.abc import Iterator

from cache.semantic.guards.doubt import Doubt
from cache.semantic.guards.reading import Reading

_AND_AGAINST_OR = {frozenset({"and"}), frozenset({"or"})}
_CONTRASTS = ({"singular", "plural"}, {"active", "passive"}, {"past", "future"})


def grammar_doubts(a: Reading, b: Reading, *, is_close: bool) -> Iterator[Doubt]:
    """`is_close` says that the questions have the same terms."""
    is_denied_as_a_whole = len(a.negated) == len(b.negated) == 1 and "" in a.negated + b.negated
    if sorted(a.negated) != sorted(b.negated) and not is_denied_as_a_whole:
        is_flipped = bool(a.negated) != bool(b.negated)
        yield Doubt("negation", hard=is_close and is_flipped and a.asks == b.asks)
    if a.asks != b.asks or _modals_differ(a, b) or {a.connectives, b.connectives} == _AND_AGAINST_OR:
        yield Doubt("question", hard=False)
    if a.tense != b.tense or _forms_differ(a, b):
        yield Doubt("inflection", hard=False)
    if _persons_differ(a, b):
        yield Doubt("person", hard=False)


def _modals_differ(a: Reading, b: Reading) -> bool:
    # "How can I" is "How should I", but "Can I" is not "Should I".
    if a.modals == b.modals or (a.asks & b.asks & {"how", "where"}):
        return False
    return not (a.asks and b.asks) or bool(a.modals and b.modals)


def _forms_differ(a: Reading, b: Reading) -> bool:
    forms_a, forms_b = ({term.key: term.form for term in reading.terms if term.form} for reading in (a, b))
    pairs = ({form, forms_b.get(key, form)} for key, form in forms_a.items())
    return any(pair in _CONTRASTS for pair in pairs)


def _persons_differ(a: Reading, b: Reading) -> bool:
    # "Your refund policy" is "the refund policy", though "your age" is not "age".
    if {a.persons, b.persons} == {("your",), ()}:
        return min(len(a.terms), len(b.terms)) < 2
    # The asker is understood where nobody is named.
    return (a.persons or ("i",)) != (b.persons or ("i",))
