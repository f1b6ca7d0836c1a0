"""The stored form of an answer: templates that a hit fills in with one `%`, and never parses.

    version | JSON template | stream template | usage-event template | shared value 0 | shared value 1 ...

A template is the finished reply with `%(name)b` slots for the id, the time and the caller's echoed fields.
Long values appear in the JSON and in several events, so they are kept once, in numbered slots. JSON escapes
every control character, which leaves those free to separate the sections and to mark slots while we build.
"""

import re
from typing import Any

import orjson

from serve.api.dialects import sse
from serve.api.dialects.fields import Json

STORED_VERSION = 1

Slots = dict[bytes, bytes]

_HEADER = b"answer/%d" % STORED_VERSION
_SEPARATOR = b"\x1e"
_OPEN, _CLOSE, _SPREAD = b"\x01", b"\x02", b"\x03"
_MIN_SHARED_BYTES = 24
_ID_PREFIX = re.compile(r"chatcmpl-tool-|[a-z]{2,8}_")


def slot(name: bytes) -> orjson.Fragment:
    """Stands for a whole JSON value."""
    return orjson.Fragment(_OPEN + name + _CLOSE)


def spread(*names: bytes) -> Json:
    """Stands for runs of an object's members, none empty: `{**spread(a, b), ...}`. One to an object."""
    return {"": orjson.Fragment(_SPREAD + b",".join(_OPEN + name + _CLOSE for name in names))}


ID, CREATED = slot(b"id"), slot(b"created")


class Packer:
    """Collects one answer's events and shared values."""

    def __init__(self) -> None:
        self._shared: list[bytes] = []
        self._events: list[bytes] = []
        self._num_ids = 0

    @property
    def num_events(self) -> int:
        return len(self._events)

    def share(self, value: Any) -> Any:
        """Something to serialise in place of `value`, any number of times. Empty values stay falsy."""
        encoded = orjson.dumps(value)
        return value if len(encoded) < _MIN_SHARED_BYTES else slot(self.keep(encoded))

    def keep(self, encoded: bytes) -> bytes:
        """Keep a piece of JSON, and return the name of its slot."""
        self._shared.append(encoded)
        return b"%d" % (len(self._shared) - 1)

    def fresh_id(self, old: Any) -> Any:
        """An id for a tool call or an output item that differs on every replay."""
        # Kimi's `functions.name:0` is written by the model, and its template needs it back as it was.
        if not isinstance(old, str) or ":" in old:
            return old
        prefix = match[0] if (match := _ID_PREFIX.match(old)) else "call_"
        self._num_ids += 1
        return orjson.Fragment(b'"%b%bnonce%b%02x"' % (prefix.encode(), _OPEN, _CLOSE, self._num_ids))

    def emit(self, payload: Json, name: str | None = None) -> None:
        self._events.append(sse.event(orjson.dumps(payload), name))

    def finish(self, answer: Json, usage_chunk: Json | None = None) -> bytes:
        usage_event = sse.event(orjson.dumps(usage_chunk)) if usage_chunk else b""
        templates = _SEPARATOR.join([orjson.dumps(answer), b"".join(self._events), usage_event])
        templates = templates.replace(b"%", b"%%").replace(b'"":' + _SPREAD, b"")
        templates = templates.replace(_OPEN, b"%(").replace(_CLOSE, b")b")
        return _SEPARATOR.join([_HEADER, templates, *self._shared])


def fill_json(stored: bytes, slots: Slots) -> bytes:
    return _open(stored, slots)[1] % slots


def fill_stream(stored: bytes, slots: Slots, *, with_usage_event: bool = False) -> bytes:
    sections = _open(stored, slots)
    return (sections[2] + sections[3] if with_usage_event else sections[2]) % slots


def _open(stored: bytes, slots: Slots) -> list[bytes]:
    """Split into sections, and add the shared values to `slots`."""
    sections = stored.split(_SEPARATOR)
    if sections[0] != _HEADER:
        raise ValueError(f"not a stored answer of version {STORED_VERSION}")
    for index in range(4, len(sections)):
        slots[b"%d" % (index - 4)] = sections[index]
    return sections
