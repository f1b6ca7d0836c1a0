"""Between an Anthropic message and its events, both ways."""

from typing import Any

import orjson

from serve.api.dialects.fields import Json
from serve.api.dialects.stored import ID, Packer

_TEXT_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}
_ENDING = ("stop_reason", "stop_sequence")


def join_message(events: list[Json]) -> Json | None:
    events = [event for event in events if event["type"] != "ping"]
    if events[0]["type"] != "message_start" or events[-1]["type"] != "message_stop":
        return None
    message: Json = events[0]["message"]
    blocks: dict[int, Json] = {}
    deltas: dict[int, list[Json]] = {}
    for event in events[1:-1]:
        match event["type"]:
            case "content_block_start":
                blocks[event["index"]], deltas[event["index"]] = event["content_block"], []
            case "content_block_delta":
                deltas[event["index"]].append(event["delta"])
            case "message_delta":
                message |= event["delta"]
                counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                message["usage"] = (message.get("usage") or {}) | counts
            case "error" | "message_start":
                return None
    content = [_join_block(blocks[index], deltas[index]) for index in range(len(blocks))]
    # A call cut before its arguments began would read as a whole call without any.
    cut_call = content and content[-1]["type"] == "tool_use" and not deltas[len(blocks) - 1]
    if not message.get("stop_reason") or (cut_call and message["stop_reason"] != "tool_use"):
        return None
    return {**message, "content": content or [{"type": "text", "text": ""}]}


def _join_block(block: Json, deltas: list[Json]) -> Json:
    texts: dict[str, list[str]] = {}
    for delta in deltas:
        if delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:
            field = "partial_json" if delta["type"] == "input_json_delta" else _TEXT_DELTAS[delta["type"]]
            texts.setdefault(field, []).append(delta[field])
    if arguments := "".join(texts.pop("partial_json", ())):
        block["input"] = orjson.loads(arguments)
    return block | {field: (block.get(field) or "") + "".join(pieces) for field, pieces in texts.items()}


def pack_message(answer: Json) -> bytes:
    packer = Packer()
    message = {k: v for k, v in answer.items() if k not in ("kv_transfer_params", "ec_transfer_params")}
    message["id"] = ID
    # The SDK's accumulator needs counts, even from a server that gave none.
    usage = message["usage"] = {"input_tokens": 0, "output_tokens": 0, **(answer.get("usage") or {})}
    opening = {**message, "content": [], **dict.fromkeys(_ENDING), "usage": {**usage, "output_tokens": 0}}
    _emit(packer, "message_start", message=opening)
    content = [_pack_block(packer, index, block) for index, block in enumerate(answer["content"])]
    _emit(packer, "message_delta", delta={name: answer.get(name) for name in _ENDING}, usage=usage)
    _emit(packer, "message_stop")
    return packer.finish({**message, "content": content})


def _pack_block(packer: Packer, index: int, original: Json) -> Json:
    block = {k: packer.fresh_id(v) if k == "id" else packer.share(v) for k, v in original.items()}
    streamed = {kind: field for kind, field in _TEXT_DELTAS.items() if original.get(field)}
    opening: Json = block | dict.fromkeys(streamed.values(), "")
    deltas = [{"type": kind, field: block[field]} for kind, field in streamed.items()]
    if original["type"] == "tool_use":
        opening["input"] = {}
        deltas.append({"type": "input_json_delta", "partial_json": orjson.dumps(original["input"]).decode()})
    _emit(packer, "content_block_start", index=index, content_block=opening)
    for delta in deltas:
        _emit(packer, "content_block_delta", index=index, delta=delta)
    _emit(packer, "content_block_stop", index=index)
    return block


def _emit(packer: Packer, kind: str, /, **members: Any) -> None:
    packer.emit({"type": kind, **members}, kind)
