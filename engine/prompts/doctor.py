"""Finds the unregistered system messages that waste most prefill, and says why."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from engine.prompts.divergence import Divergence, divergence_of
from engine.routing.prefix import BYTES_PER_TOKEN

WORD = re.compile(r"\s*(?:\w+|\S)")
# Fixed text this long ties together prompts that are otherwise different, such as retrieved documents.
MIN_SHARED_PHRASES = 64
# Tokens are estimated from bytes and vLLM caches whole blocks, so a smaller shortfall proves nothing.
MIN_WASTED_TOKENS = 16
MIN_WASTED_SHARE = 0.2
# Where the fixed text already comes first, the last block's worth cannot be helped. On a CPU a block is this long.
MAX_BLOCK_TOKENS = 128
PREVIEW_CHARS = 120


@dataclass(frozen=True)
class Sample:
    """One request's system text. The counts cover its whole prompt; it stands for `weight` requests."""

    tenant: str
    model: str
    text: str
    num_prompt_tokens: int
    num_cached_tokens: int | None
    weight: float = 1.0


@dataclass(frozen=True)
class Finding:
    """Token figures are estimates. The wasted and savable ones are sums over `num_requests`."""

    tenant: str
    model: str
    preview: str
    num_requests: int
    num_variants: int
    num_fixed_tokens: int
    num_wasted_tokens: int
    num_savable_tokens: int
    divergence: Divergence | None
    advice: str


def diagnose(samples: Iterable[Sample]) -> list[Finding]:
    """Most wasteful first. Takes about a second for 500 long samples: keep it off the event loop."""
    groups: dict[tuple[str, str], dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        groups[sample.tenant, sample.model][sample.text].append(sample)
    findings = []
    for samples_by_text in groups.values():
        phrases = {text: set(_phrases(WORD.findall(text))) for text in samples_by_text}
        for variants in _families(phrases):
            shared = set.intersection(*(phrases[text] for text in variants))
            findings.append(
                _examine(variants, shared, [s for text in variants for s in samples_by_text[text]])
            )
    return sorted(filter(None, findings), key=lambda finding: -finding.num_wasted_tokens)


def _phrases(words: list[str]) -> list[int]:
    """A hash for each run of three words, blind to spacing and Unicode form."""
    bare = [unicodedata.normalize("NFC", word.lstrip()) for word in words]
    return list(map(hash, zip(bare, bare[1:], bare[2:], strict=False)))


def _families(phrases: dict[str, set[int]]) -> list[list[str]]:
    """Close variants first, so that boilerplate common to two prompts does not merge them."""
    close = _cluster(list(phrases), phrases, lambda a, b: 2 * len(a & b) >= max(len(a), len(b)))
    lone = [variants[0] for variants in close if len(variants) == 1]
    loose = _cluster(lone, phrases, lambda a, b: len(a & b) >= MIN_SHARED_PHRASES)
    return [variants for variants in close if len(variants) > 1] + loose


def _cluster(
    texts: list[str], phrases: dict[str, set[int]], are_alike: Callable[[set[int], set[int]], bool]
) -> list[list[str]]:
    clusters: dict[str, list[str]] = {}
    leader_by_phrase: dict[int, str] = {}
    for text in texts:
        own = phrases[text]
        votes = Counter(filter(None, map(leader_by_phrase.get, own)))
        candidates = sorted(votes, key=lambda leader: (-votes[leader], leader))[:3]
        leader = next((leader for leader in candidates if are_alike(own, phrases[leader])), text)
        clusters.setdefault(leader, []).append(text)
        if leader is text:
            leader_by_phrase |= dict.fromkeys(own.difference(leader_by_phrase), text)
    return list(clusters.values())


def _examine(variants: list[str], shared_phrases: set[int], samples: Sequence[Sample]) -> Finding | None:
    if len(samples) < 2:
        return None
    words = WORD.findall(variants[0])
    fixed = {i + k for i, phrase in enumerate(_phrases(words)) if phrase in shared_phrases for k in range(3)}
    num_fixed_tokens = _estimate_tokens("".join(words[i] for i in fixed))
    num_fixed_tokens = min(num_fixed_tokens, *(sample.num_prompt_tokens for sample in samples))
    num_leading_tokens = _estimate_tokens(commonprefix(variants))  # noqa: RUF071
    num_stranded_tokens = max(0, num_fixed_tokens - num_leading_tokens)

    least = MIN_WASTED_TOKENS if num_stranded_tokens else MAX_BLOCK_TOKENS
    shortfalls = []
    for sample in samples:
        cached = num_leading_tokens if sample.num_cached_tokens is None else sample.num_cached_tokens
        if num_fixed_tokens - cached > max(least, MIN_WASTED_SHARE * num_fixed_tokens):
            shortfalls.append((num_fixed_tokens - cached, sample.weight))
    # Even a perfect prompt is computed once.
    unavoidable = max((shortfall for shortfall, _ in shortfalls), default=0)
    num_wasted_tokens = round(sum(shortfall * weight for shortfall, weight in shortfalls) - unavoidable)
    if num_wasted_tokens <= 0:
        return None
    savable = sum(min(shortfall, num_stranded_tokens) * weight for shortfall, weight in shortfalls)

    divergence = divergence_of(variants) if num_stranded_tokens else None
    return Finding(
        tenant=samples[0].tenant,
        model=samples[0].model,
        preview=variants[0][:PREVIEW_CHARS],
        num_requests=round(sum(sample.weight for sample in samples)),
        num_variants=len(variants),
        num_fixed_tokens=num_fixed_tokens,
        num_wasted_tokens=num_wasted_tokens,
        num_savable_tokens=max(0, round(savable - min(unavoidable, num_stranded_tokens))),
        divergence=divergence,
        advice=divergence.advice
        if divergence
        else "The fixed text comes first but is often not cached. Register it so that it is warmed, "
        "or give the KV cache more room.",
    )


def _estimate_tokens(text: str) -> int:
    return len(text.encode(errors="surrogatepass")) // BYTES_PER_TOKEN
