"""A prompt as a chain of block hashes: two prompts share leading hashes as far as they share leading text."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, pairwise

from xxhash import xxh3_64_intdigest

# A gateway has no tokenizer. UTF-8 bytes track tokens across scripts far better than characters do.
BYTES_PER_TOKEN = 4
MAX_BLOCKS = 1024
# Blocks grow from 128 bytes to 4 KiB, so that short prompts are told apart and long ones stay cheap.
# OFFSETS[n] is the length of the first n blocks. Changing it changes the format of the news.
OFFSETS = tuple(accumulate((128 << min(5, index // 16) for index in range(MAX_BLOCKS)), initial=0))
_BLOCKS = [slice(start, end) for start, end in pairwise(OFFSETS)]


@dataclass(frozen=True, slots=True)
class Prefix:
    blocks: tuple[int, ...]
    whole: int  # Covers the incomplete last block too.
    num_bytes: int
    affinity: int | None


def prefix_of(text: str, salt: str, affinity: str | None = None) -> Prefix:
    """`text` is the prompt in the order in which the model's chat template writes it."""
    data = memoryview(_utf8(text))
    seed = link = xxh3_64_intdigest(_utf8(salt))
    num_blocks = bisect_right(OFFSETS, len(data)) - 1
    blocks = tuple([link := xxh3_64_intdigest(data[block], link) for block in _BLOCKS[:num_blocks]])
    whole = xxh3_64_intdigest(data[OFFSETS[num_blocks] :], link)
    return Prefix(blocks, whole, len(data), xxh3_64_intdigest(_utf8(affinity), seed) if affinity else None)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
