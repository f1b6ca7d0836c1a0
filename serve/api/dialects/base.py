"""What the pipeline needs from an API. Pure: no I/O, and no argument is ever changed."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson
from msgspec import Struct

from cache.policy import incidental
from engine.prompts.samples import Outline
from serve.api.dialects import sse
from serve.api.dialects.call_ids import quotes_any
from serve.api.dialects.fields import Json, echoes_prompt, encode, tool_name
from serve.api.dialects.stored import Slots, fill_json, fill_stream
from serve.api.dialects.unread import HOSTING_FIELDS, TRACKING_FIELDS, without
from serve.api.engine_errors import refusal_in
from serve.api.errors import QUOTA_SPENT, ApiError

Finish = Literal["stop", "length", "filtered", "broken"]
Relay = Callable[[bytes], bytes]

# What reading an upstream's JSON raises when it has another shape than the API promises.
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError)
_NOT_STREAMED = (
    *("stream_options", "use_beam_search", "best_of"),
    *("include_stop_str_in_output", "routed_experts_prompt_start"),
)


class View(Struct, frozen=True):
    """What policy and the caches want to know about a request."""

    stream: bool
    question: str | None  # the last turn, if it is the user's and holds only text
    system: str | None  # the leading system text, if it is a string or one text block
    num_earlier_turns: int  # messages before the last, system messages aside
    has_media: bool
    remote_urls: tuple[str, ...]  # what the engine would fetch
    has_tool_results: bool
    wants_json: bool
    max_tokens: int | None  # the caller's own limit
    temperature: float | None
    user: str | None
    takes_plain_text: bool  # one ready-made text would be a valid answer


@dataclass(frozen=True, slots=True)
class Summary:
    """What the quality checks and the metrics want to know about an answer."""

    texts: tuple[str, ...]  # one per choice
    finish: Finish  # the worst over the choices
    tool_arguments: tuple[str, ...]  # one JSON text per tool call
    num_prompt_tokens: int  # cached ones included
    num_cached_tokens: int | None
    num_completion_tokens: int
    reasoning: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_blank(self) -> bool:
        """The model wrote more than its stop tokens, and none of it is here."""
        parts = (*self.texts, *self.reasoning)
        return self.num_completion_tokens > len(self.texts) and not (self.tool_arguments or any(parts))

    def quotes(self, ids: Collection[str]) -> bool:
        texts = (*self.texts, *self.tool_arguments, *self.reasoning)
        return bool(ids) and any(quotes_any(text, ids) for text in texts)

    def holds(self, values: incidental.Values) -> bool:
        texts = (*self.texts, *self.tool_arguments, *self.reasoning)
        return bool(values) and incidental.is_held(texts, values)


class Dialect(ABC):
    """Methods that take a body expect one that `view` has accepted."""

    name: str
    path: str
    # OpenAI's SDK refuses any event before a response's first, and every parser skips a comment.
    keep_alive = b": keep-alive\n\n"
    _id_prefix: str

    # Requests

    @abstractmethod
    def view(self, body: Json) -> View:
        """Check the shapes that we rely on, raising a 400 that names the field. The rest is the engine's."""

    @abstractmethod
    def user_text(self, body: Json) -> str:
        """What the user last wrote, for a request that has no `View.question`."""

    def system_text(self, body: Json) -> str:
        """All system and developer text that the model reads, wherever it stands."""
        return ""

    @abstractmethod
    def with_prompt(self, body: Json, system: str, turns: Sequence[Json], tools: Sequence[Json]) -> Json:
        """Place a registered prompt first. `turns` and `tools` are in the form of chat completions."""

    @abstractmethod
    def with_system(self, body: Json, system: str) -> Json:
        """Replace the text that `View.system` reported."""

    def with_sorted_tools(self, body: Json) -> Json:
        tools = body.get("tools")
        return {**body, "tools": sorted(tools, key=tool_name)} if tools else body

    def for_literal_key(self, body: Json) -> Json:
        """The body as the first release keyed it, with every id as it was sent."""
        return body

    def for_partition(self, body: Json) -> Json:
        """Also without what differs from one run of a client to the next, and the model never reads."""
        return without(self.for_literal_key(body), TRACKING_FIELDS)

    def for_key(self, body: Json) -> Json:
        """Also without what the model never reads, but one client always sends alike.

        Partitions keep that, so that they stay those of the entries that are already stored.
        """
        return without(self.for_partition(body), HOSTING_FIELDS)

    def call_ids(self, body: Json) -> tuple[str, ...]:
        """The ids that `for_key` replaces by their places in this tuple."""
        return ()

    def earlier_turns(self, body: Json) -> list[Json]:
        """The messages before the last, system messages aside."""
        return []

    def without_turns(self, body: Json, turns: Sequence[Json]) -> Json:
        """`turns` are the very objects that `earlier_turns` gave."""
        return body

    @abstractmethod
    def context(self, body: Json, num_turns: int | None) -> Json:
        """The body with its question blanked and, given `num_turns`, only that many earlier turns.

        A request whose answer quotes the prompt (`echo`, say) is left whole, so that it matches no other.
        """

    @abstractmethod
    def prefix_text(self, body: Json, *, tools_first: bool = False) -> str:
        """The prompt, roughly. A longer conversation's text starts with the shorter one's."""

    def outline(self, body: Json, *, tools_first: bool = False) -> Outline:
        """The prompt in named passages, each of which reads the same wherever it stands."""
        return Outline()

    def for_engine(self, body: Json) -> Json:
        """The body with what we must add to be able to store the answer."""
        return body

    def as_stream(self, body: Json) -> Json | None:
        """A plain request as a stream, unless vLLM would refuse that or leave something out of it."""
        if echoes_prompt(body) or any(body.get(name) for name in _NOT_STREAMED):
            return None
        return {**body, "stream": True}

    # Answers

    def assemble(self, events: Sequence[bytes]) -> Json | None:
        """The non-streamed answer equal to a stream; None if that is broken, unfinished or holds an error."""
        try:
            return self._assemble([data for event in events if (data := sse.data_of(event))])
        except _MALFORMED:
            return None

    def has_finished(self, events: Sequence[bytes]) -> bool:
        """Whether a stream says why it ended, even if it holds something that `assemble` does not know."""
        payloads = (sse.data_of(event) for event in events)
        try:
            return self._has_finished(
                [orjson.loads(data) for data in payloads if data not in (b"", b"[DONE]")]
            )
        except _MALFORMED:
            return False

    def summarise(self, answer: Json) -> Summary:
        try:
            summary = self._summarise(answer)
            if not answer.get("error") and all(
                isinstance(text, str) for text in summary.texts + summary.tool_arguments + summary.reasoning
            ):
                return summary
        except _MALFORMED:
            pass
        return Summary((), "broken", (), 0, None, 0)

    @abstractmethod
    def pack(self, answer: Json) -> bytes:
        """The stored form of a well-formed answer. It holds nothing that identifies the first caller."""

    def try_pack(self, answer: Json) -> bytes | None:
        """None if the answer lacks something that a replay needs, which `summarise` may not have read."""
        try:
            return self.pack(answer)
        except _MALFORMED:
            return None

    @abstractmethod
    def from_text(self, text: str, model: str) -> bytes:
        """The stored form of a ready-made answer."""

    def replay_json(self, stored: bytes, body: Json) -> bytes:
        return fill_json(stored, self._slots(body))

    def replay_stream(self, stored: bytes, body: Json) -> bytes:
        return fill_stream(stored, self._slots(body))

    @abstractmethod
    def relay(self, body: Json, *, follower: bool) -> Relay:
        """One caller's filter over live events, which returns b"" to drop one.

        A follower shares another caller's generation, and gets an id and echoed fields of their own.
        """

    def error_json(self, error: ApiError) -> bytes:
        return error.as_written or orjson.dumps({"error": openai_error(error)})

    def engine_error(self, status: int, body: bytes) -> bytes:
        """The engine's refusal, in the shape that this API's clients read."""
        return self.error_json(refusal_in(status, body))

    def error_event(self, error: ApiError) -> bytes:
        return sse.event(orjson.dumps({"error": openai_error(error)}))

    @abstractmethod
    def _has_finished(self, events: list[Json]) -> bool: ...

    @abstractmethod
    def _assemble(self, payloads: list[bytes]) -> Json | None: ...

    @abstractmethod
    def _summarise(self, answer: Json) -> Summary: ...

    def _new_id(self, body: Json) -> str:
        """As in vLLM, a caller may choose the id with `request_id`."""
        return f"{self._id_prefix}{body.get('request_id') or nonce()}"

    def _slots(self, body: Json) -> Slots:
        return {
            b"id": encode(self._new_id(body)),
            b"created": b"%d" % time.time(),
            b"nonce": nonce().encode(),
        }


def nonce() -> str:
    # A response can be fetched by its id, so none may be guessed from another.
    return os.urandom(12).hex()


def unchanged(event: bytes) -> bytes:
    return event


def token_count(value: Any) -> int | None:
    return value if type(value) is int else None


def error_type(error: ApiError) -> str:
    """The names that OpenAI and Anthropic share."""
    named = {
        401: "authentication_error",
        403: "permission_error",
        404: "not_found_error",
        429: "rate_limit_error",
    }
    return named.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")


def openai_error(error: ApiError) -> Json:
    kind = error.code if error.code == QUOTA_SPENT else error_type(error)
    return {"message": error.message, "type": kind, "param": error.param, "code": error.code}
