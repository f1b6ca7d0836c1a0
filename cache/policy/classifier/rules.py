"""Turns the cues found in a question into its traits."""

import re
from dataclasses import dataclass
from typing import Literal

from cache.policy.classifier.english import ENGLISH
from cache.policy.classifier.identifiers import holds_identifier
from cache.policy.classifier.korean import KOREAN
from cache.policy.classifier.lexicon import Cue, Lexicon, words_of
from cache.policy.classifier.names import addresses_someone, mentions_common_name
from cache.policy.classifier.window import edges, normalised_edges

ContentType = Literal["factual", "documentation", "news", "realtime", "unknown"]

# How much of each end of a long text is read for its wording, and for identifying details.
QUESTION_EDGE_CHARS = 300
IDENTITY_EDGE_CHARS = 4096

_LEXICON = Lexicon([ENGLISH, KOREAN])
_BARE_DEFINITION = re.compile(r"what (?:is|are|s) (?!the |your |it\b|this|that|up\b|new\b)[a-z]+(?: [a-z]+)?")
_YEAR = re.compile(r"(?:1[0-9]|20)[0-9][0-9]")


@dataclass(frozen=True, slots=True)
class Traits:
    content_type: ContentType
    date_bound: bool
    """The answer holds for one calendar day."""
    personal: bool
    """About the asker's own data or circumstances, or holding details that identify someone."""


def classify(text: str) -> Traits:
    """Reads a bounded part of `text`, so its cost is bounded too."""
    text = normalised_edges(text, IDENTITY_EDGE_CHARS)
    words = words_of(edges(text, QUESTION_EDGE_CHARS))
    cues = _LEXICON.cues_in(words)
    identified = holds_identifier(text) or addresses_someone(text)

    own_state = _asks_own_state(cues, identified)
    content_type: ContentType = (
        "realtime" if own_state or _asks_world_state(cues) else _lasting_type(cues, words)
    )
    personal = (
        identified
        or own_state
        or _is_about_asker(cues)
        or (not _is_about_public_life(cues, content_type) and mentions_common_name(text))
    )
    if personal and content_type == "factual":
        content_type = "unknown"  # facts about a person change
    return Traits(content_type, date_bound="day" in cues, personal=personal)


def _asks_own_state(cues: set[Cue], identified: bool) -> bool:
    if "howto" in cues and not identified:
        return False
    if "amount" in cues:
        return True
    is_own = identified or "mine" in cues or "story" in cues
    return is_own and "record" in cues and not cues.isdisjoint(("progress", "live", "now"))


def _asks_world_state(cues: set[Cue]) -> bool:
    is_present = "now" in cues or "today" in cues
    if "howto" in cues and ("product" in cues or not is_present):
        return False
    if "live" in cues:
        return is_present or "concept" not in cues
    if "gauge" in cues:
        return is_present or cues.isdisjoint(("concept", "past", "day", "task", "product", "timeless"))
    return is_present and "state" in cues


def _lasting_type(cues: set[Cue], words: list[str]) -> ContentType:
    """The shorter lifetime wins wherever cues disagree, and factual needs evidence of its own."""
    if "news" in cues or ("day" in cues and not cues.isdisjoint(("gauge", "state", "changing", "past"))):
        return "news"
    if "now" in cues and "changing" in cues:
        return "news"
    if "day" in cues or "task" in cues:
        return "unknown"
    if "howto" in cues:
        return "documentation"
    may_change = not cues.isdisjoint(("now", "state", "changing"))
    if "product" in cues:
        return "unknown" if may_change else "documentation"
    if may_change or "record" in cues or "mine" in cues:
        return "unknown"
    if not cues.isdisjoint(("concept", "past", "timeless")) or _BARE_DEFINITION.fullmatch(" ".join(words)):
        return "factual"
    return "unknown"


def _is_about_asker(cues: set[Cue]) -> bool:
    if "story" in cues:
        return True
    return "mine" in cues and "howto" not in cues and ("private" in cues or "record" in cues)


def _is_about_public_life(cues: set[Cue], content_type: ContentType) -> bool:
    if "private" in cues or "record" in cues:
        return False
    return content_type in ("factual", "news") or "changing" in cues
