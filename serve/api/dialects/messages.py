"""Anthropic's Messages API."""

from contextlib import suppress
from typing import Any

import orjson

from serve.api.dialects import fields, sse
from serve.api.dialects.base import (
    Finish,
    Relay,
    Summary,
    View,
    error_message,
    error_type,
    nonce,
    token_count,
    unchanged,
)
from serve.api.dialects.conversation import ConversationDialect
from serve.api.dialects.fields import Json, optional
from serve.api.dialects.message_events import join_message, pack_message
from serve.api.dialects.turns import part_text, question_of, scan, scan_parts, sole_text
from serve.api.errors import ApiError

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filtered",
}
_ERROR_TYPES = {413: "request_too_large", 503: "overloaded_error", 504: "timeout_error"}
# Claude Code opens its system text with a block that differs on every request. vLLM leaves it out.
_BILLING_HEADER = "x-anthropic-billing-header"


class Messages(ConversationDialect):
    name = "messages"
    path = "/v1/messages"
    _id_prefix = "msg_"
    _system_field = "system"

    def view(self, body: Json) -> View:
        messages, system = body.get("messages"), body.get("system")
        if not isinstance(messages, list) or not messages:
            raise fields.invalid("messages", "a non-empty array")
        found = scan(messages, "messages")
        if isinstance(system, list):
            scan_parts(system, found)
        elif system is not None and not isinstance(system, str):
            raise fields.invalid("system", "a string or an array")
        fields.check_tools(body)
        wants_json = bool(
            (optional(body, "output_config", dict) or {}).get("format") or body.get("output_format")
        )
        tool_choice = optional(body, "tool_choice", dict) or {}
        user_id = optional(optional(body, "metadata", dict) or {}, "user_id", str, "metadata.")
        return View(
            stream=bool(optional(body, "stream", bool)),
            question=question_of(messages),
            system=sole_text(self._system_content(body)),
            num_earlier_turns=found.num_earlier_turns,
            has_media=found.has_media,
            remote_urls=tuple(found.remote_urls),
            has_tool_results=found.has_tool_results,
            wants_json=wants_json,
            max_tokens=fields.integer(body, "max_tokens"),
            temperature=fields.number(body, "temperature"),
            user=user_id or optional(body, "user", str),
            takes_plain_text=not wants_json and tool_choice.get("type") in (None, "auto", "none"),
        )

    def for_key(self, body: Json) -> Json:
        # Only where the API puts markers: a tool's schema or input may have a property of that name.
        changed = {
            name: unmarked
            for name in ("system", "messages", "tools")
            if (unmarked := _unmarked(body.get(name))) is not body.get(name)
        }
        if not changed and "cache_control" not in body:
            return body
        return {k: v for k, v in (body | changed).items() if k != "cache_control"}

    def pack(self, answer: Json) -> bytes:
        return pack_message(answer)

    def from_text(self, text: str, model: str) -> bytes:
        answer = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return self.pack({**answer, "model": model, "stop_reason": "end_turn", "usage": usage})

    def relay(self, body: Json, *, follower: bool) -> Relay:
        if not follower:
            return unchanged
        new_id = self._new_id(body)

        def with_own_id(event: bytes) -> bytes:
            if b'"message_start"' not in event:
                return event
            try:
                payload = orjson.loads(sse.data_of(event))
                payload["message"]["id"] = new_id
            except (LookupError, TypeError, ValueError):
                return event  # a text that reads "message_start", say
            return sse.event(orjson.dumps(payload), "message_start")

        return with_own_id

    def error_json(self, error: ApiError) -> bytes:
        kind = _ERROR_TYPES.get(error.status) or error_type(error)
        return orjson.dumps({"type": "error", "error": {"type": kind, "message": error.message}})

    def engine_error(self, status: int, body: bytes) -> bytes:
        # vLLM reports a request that fails validation in OpenAI's shape, even on this route.
        with suppress(LookupError, TypeError, ValueError):
            if orjson.loads(body)["type"] == "error":
                return body
        return self.error_json(ApiError(status, error_message(body) or f"The engine answered {status}."))

    def error_event(self, error: ApiError) -> bytes:
        return sse.event(self.error_json(error), "error")

    def _tool_from_chat(self, tool: Json) -> Json:
        function = tool["function"]
        schema = function.get("parameters") or {"type": "object", "properties": {}}
        return {k: v for k, v in function.items() if k != "parameters"} | {"input_schema": schema}

    def _content_text(self, content: Any) -> str:
        if isinstance(content, list):
            content = [part for part in content if not (part_text(part) or "").startswith(_BILLING_HEADER)]
        return super()._content_text(content)

    def _new_id(self, body: Json) -> str:
        return self._id_prefix + nonce()

    def _assemble(self, payloads: list[bytes]) -> Json | None:
        return join_message([orjson.loads(payload) for payload in payloads if payload != b"[DONE]"])

    def _summarise(self, answer: Json) -> Summary:
        blocks, usage = answer["content"], answer.get("usage") or {}
        # Anthropic's `input_tokens` leaves out what was read from or written to the prefix cache.
        prompt_counts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return Summary(
            texts=("".join(block["text"] for block in blocks if block["type"] == "text"),),
            finish=_FINISHES.get(answer["stop_reason"], "broken"),
            tool_arguments=tuple(
                orjson.dumps(block["input"]).decode() for block in blocks if block["type"] == "tool_use"
            ),
            num_prompt_tokens=sum(token_count(usage.get(name)) or 0 for name in prompt_counts),
            num_cached_tokens=token_count(usage.get("cache_read_input_tokens")),
            num_completion_tokens=token_count(usage.get("output_tokens")) or 0,
        )


def _unmarked(items: Any, depth: int = 3) -> Any:
    """The same list if it has no marker. The deepest are on a block in a tool result in a message."""
    if not isinstance(items, list) or depth == 0:
        return items
    copy = items
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            continue
        content = _unmarked(item.get("content"), depth - 1)
        if "cache_control" in item or content is not item.get("content"):
            copy = list(items) if copy is items else copy
            copy[index] = {
                k: content if k == "content" else v for k, v in item.items() if k != "cache_control"
            }
    return copy
