"""Recognises an answer that has fallen into a loop."""

# A model that enters a loop rarely leaves it, so only the end of an answer is read.
_TAIL_CHARS = 16_384
_PROBE_CHARS = 32
_MAX_CANDIDATES = 64
# What may follow a loop that the model did leave: a full stop, a closing fence, a last sentence.
_ENDINGS_CHARS = (0, 32, 256)

_MIN_LOOP_CHARS = 200
_MIN_REPEATS = 5
_MIN_LOOP_SHARE = 0.5
# Rules, zero-filled arrays and empty table rows repeat by design, so they get far more room.
_MIN_FILLER_LOOP_CHARS = 2_000
# A loop this long counts however much sound text came before it.
_LONG_LOOP_CHARS = 1_000


def is_degenerate(text: str) -> bool:
    """Whether `text` ends in the same words over and over, verbatim. The last round may be cut short."""
    if len(text) < _MIN_LOOP_CHARS:
        return False
    tail = text[-_TAIL_CHARS:]
    return any(_ends_in_loop(tail[: len(tail) - ending], len(text)) for ending in _ENDINGS_CHARS)


def _ends_in_loop(text: str, answer_chars: int) -> bool:
    # In a loop the last characters also stand one period earlier, so each earlier place names a candidate.
    probe = text[-_PROBE_CHARS:]
    probe_at = found_at = len(text) - len(probe)
    for _ in range(_MAX_CANDIDATES):
        found_at = text.rfind(probe, 0, found_at + len(probe) - 1)
        period = probe_at - found_at
        if found_at < 0 or period * _MIN_REPEATS > len(text):
            return False
        unit = text[-period:]
        if text.endswith(unit * _MIN_REPEATS) and text.endswith(unit * _repeats_needed(unit, answer_chars)):
            return True
    return False


def _repeats_needed(unit: str, answer_chars: int) -> int:
    if any(map(str.isalpha, unit)):
        loop_chars = max(_MIN_LOOP_CHARS, min(_LONG_LOOP_CHARS, int(answer_chars * _MIN_LOOP_SHARE)))
    else:
        loop_chars = _MIN_FILLER_LOOP_CHARS
    return max(_MIN_REPEATS, loop_chars // len(unit))
