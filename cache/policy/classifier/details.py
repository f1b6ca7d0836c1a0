"""The details in a text that can tell one person from another."""

from cache.policy.classifier.identifiers import identifiers_in
from cache.policy.classifier.names import names_in
from cache.policy.classifier.window import normalised_edges

MAX_SEARCHED_CHARS = 100_000


def identifying_details(text: str) -> list[str]:
    """Names, e-mail addresses and numbers, sorted. A text too long to search is one detail as a whole."""
    if len(text) > MAX_SEARCHED_CHARS:
        return [text]
    text = normalised_edges(text, MAX_SEARCHED_CHARS)
    return sorted({*identifiers_in(text), *names_in(text)})
