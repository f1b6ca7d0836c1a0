"""The stored form of a Responses answer, with the events that the SDK needs to rebuild it."""

from typing import Any

import orjson

from serve.api.dialects.fields import Json
from serve.api.dialects.stored import CREATED, ID, Packer, spread

# The field that is streamed, and the stem of its `.delta` and `.done` events.
_STREAMED_PARTS = {
    "output_text": ("text", "response.output_text"),
    "reasoning_text": ("text", "response.reasoning_text"),
    "refusal": ("refusal", "response.refusal"),
}
_STREAMED_CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
    "mcp_call": ("arguments", "response.mcp_call_arguments"),
}
_IN_PROGRESS: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}


def pack_response(answer: Json) -> bytes:
    packer = Packer()
    settings = {k: v for k, v in answer.items() if k not in ("id", "created_at", *_IN_PROGRESS)}
    settings_slot = packer.keep(orjson.dumps(settings | {"object": "response"})[1:-1])
    head = {"id": ID, "created_at": CREATED, **spread(b"echo", settings_slot)}
    _emit(packer, "response.created", response=head | _IN_PROGRESS)
    _emit(packer, "response.in_progress", response=head | _IN_PROGRESS)
    output = [_pack_item(packer, index, item) for index, item in enumerate(answer["output"])]
    whole = (
        head | {k: packer.share(answer.get(k)) for k in _IN_PROGRESS if k != "output"} | {"output": output}
    )
    # vLLM ends an incomplete response with this event too, and the SDK's accumulator waits for it.
    _emit(packer, "response.completed", response=whole)
    return packer.finish(whole)


def _pack_item(packer: Packer, index: int, original: Json) -> Json:
    kind = original["type"]
    item = {
        k: packer.fresh_id(v) if k in ("id", "call_id") else packer.share(v)
        for k, v in original.items()
        if k != "content"
    }
    parts = original.get("content") or ()
    if "content" in original:
        shared_parts = [{k: packer.share(v) for k, v in part.items()} for part in parts]
        item["content"] = shared_parts or original["content"]

    opening: Json = {**item, "status": "in_progress"} | ({"content": []} if parts else {})
    field, stem = _STREAMED_CALLS.get(kind, ("", ""))
    _emit(
        packer,
        "response.output_item.added",
        output_index=index,
        item=opening | ({field: ""} if field else {}),
    )
    place = {"item_id": item.get("id"), "output_index": index}
    if field:
        _emit(packer, f"{stem}.delta", **place, delta=item[field])
        _emit(packer, f"{stem}.done", **place, name=item.get("name"), **{field: item[field]})
    for part_index, part in enumerate(parts):
        _emit_part(packer, {**place, "content_index": part_index}, part["type"], item["content"][part_index])
    _emit(packer, "response.output_item.done", output_index=index, item=item)
    return item


def _emit_part(packer: Packer, place: Json, kind: str, part: Json) -> None:
    if kind not in _STREAMED_PARTS:
        _emit(packer, "response.content_part.added", **place, part=part)
    else:
        field, stem = _STREAMED_PARTS[kind]
        logprobs: Json = {"logprobs": part.get("logprobs") or []} if kind == "output_text" else {}
        opening: Json = {**part, field: "", **{name: [] for name in logprobs}}
        _emit(packer, "response.content_part.added", **place, part=opening)
        _emit(packer, f"{stem}.delta", **place, delta=part[field], **logprobs)
        _emit(packer, f"{stem}.done", **place, **{field: part[field]}, **logprobs)
    _emit(packer, "response.content_part.done", **place, part=part)


def _emit(packer: Packer, kind: str, /, **members: Any) -> None:
    packer.emit({"type": kind, "sequence_number": packer.num_events, **members}, kind)
