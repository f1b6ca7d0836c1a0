"""A question's vector: its embedding, then a sketch of its character n-grams."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cache.folding import plain_form

Floats = NDArray[np.float32]

SKETCH_DIMENSIONS = 256
_NUM_BUCKETS = 4096
_LONGEST_GRAM = 3
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SIGNS = np.where((np.arange(_NUM_BUCKETS, dtype=np.uint64) ** np.uint64(2) * _MIXER) >> np.uint64(63), 1, -1)
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    vector: Floats  # From `index_vector`.


def words_of(text: str) -> list[str]:
    return _WORD.findall(plain_form(text).casefold())


def gram_table(texts: Sequence[Sequence[str]]) -> NDArray[np.bool_]:
    """A row for each list of words, true in the bucket of each of its character 1- to 3-grams."""
    padded = [f" {' '.join(words)} " for words in texts]
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    rows = np.repeat(np.arange(len(padded)), [len(text) for text in padded])
    table = np.zeros((len(padded), _NUM_BUCKETS), bool)
    hashes = np.zeros(len(codes) + 1, np.uint64)
    for reach in range(_LONGEST_GRAM):
        hashes = (hashes[:-1] ^ (hashes[:-1] >> np.uint64(29)) ^ codes[reach:]) * _MIXER
        within_text = rows[: len(hashes)] == rows[reach:]
        buckets = (hashes[within_text] >> np.uint64(40)) % np.uint64(_NUM_BUCKETS)
        table[rows[reach:][within_text], buckets] = True
    return table


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled


def index_vector(text: str, dense: Floats) -> Floats:
    """What to index and to search with: inner products are the mean of cosine and likeness of wording."""
    signed = gram_table([words_of(text)])[0] * _SIGNS
    sketch = signed.reshape(-1, SKETCH_DIMENSIONS).sum(axis=0).astype(np.float32)
    return unit(np.concatenate([unit(dense), unit(sketch)], dtype=np.float32))


def dense_part(vectors: Floats) -> Floats:
    """The embedder's own vectors, back out of index vectors."""
    return unit(vectors[..., :-SKETCH_DIMENSIONS].astype(np.float32))


def cosine(a: Floats, b: Floats) -> float:
    """Of the embeddings. Rounded to the precision of stored vectors, so that a text and itself reach 1."""
    a, b = a[:-SKETCH_DIMENSIONS], b[:-SKETCH_DIMENSIONS]
    return min(1.0, round(float(a @ b) / max(math.sqrt((a @ a) * (b @ b)), 1e-9), 4))


def encode_vector(vector: Floats) -> bytes:
    return vector.astype(np.float16).tobytes()


def decode_vector(data: bytes) -> Floats:
    return np.frombuffer(data, np.float16).astype(np.float32)
