"""The bounded, normalised part of a text that the classifier reads."""

import hashlib
import re
import threading
import unicodedata
from collections.abc import Callable
from typing import TypeVar

from cachetools import FIFOCache, cached

T = TypeVar("T")

# NFKC sorts each run of combining marks in quadratic time, and no cue holds such a run.
_RUN_OF_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){16,}")


def edges(text: str, num_chars: int) -> str:
    """The first and last `num_chars` characters of `text`."""
    if len(text) <= 2 * num_chars:
        return text
    return f"{text[:num_chars]}\n{text[-num_chars:]}"


def normalised(text: str) -> str:
    """In NFKC, so that decomposed Hangul and full-width forms read like any other. Takes linear time."""
    return text if text.isascii() else unicodedata.normalize("NFKC", _RUN_OF_MARKS.sub(" ", text))


def normalised_edges(text: str, num_chars: int) -> str:
    # Cut again, as one character can expand to 18.
    return edges(normalised(edges(text, num_chars)), num_chars)


def digest(text: str) -> bytes:
    """So that a memo keeps no text. Not `hash`, for which anyone can write another text with the same value."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def remembered(num_chars: int) -> Callable[[Callable[[str], T]], Callable[[str], T]]:
    """For a function that reads only a text's `edges`. A hit is a repeat, so its text has been read before."""

    def key(text: str) -> bytes:
        return digest(edges(text, num_chars))

    # Large requests are read in threads.
    return cached(FIFOCache(maxsize=8192), key=key, lock=threading.Lock())
