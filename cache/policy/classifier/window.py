"""The bounded, normalised part of a text that the classifier reads."""

import re
import unicodedata

# NFKC sorts each run of combining marks in quadratic time, and no cue holds such a run.
_RUN_OF_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){16,}")


def edges(text: str, num_chars: int) -> str:
    """The first and last `num_chars` characters of `text`."""
    if len(text) <= 2 * num_chars:
        return text
    return f"{text[:num_chars]}\n{text[-num_chars:]}"


def normalised_edges(text: str, num_chars: int) -> str:
    """`edges` in NFKC, so that decomposed Hangul and full-width forms read like any other."""
    text = edges(text, num_chars)
    if text.isascii():
        return text
    # Cut again, as one character can expand to 18.
    return edges(unicodedata.normalize("NFKC", _RUN_OF_MARKS.sub(" ", text)), num_chars)
