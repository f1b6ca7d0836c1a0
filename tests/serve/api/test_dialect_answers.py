"""Assembling, storing and replaying answers. `vllm_samples.jsonl` was recorded from vLLM 0.32."""

import copy
import itertools
import time
from pathlib import Path

import anthropic
import httpx2
import openai
import orjson
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serve.api.dialects import CHAT, COMPLETIONS, DIALECTS, MESSAGES, RESPONSES
from serve.api.errors import ApiError

LINES = (Path(__file__).parents[2] / "data" / "vllm_samples.jsonl").read_bytes().splitlines()
SAMPLES = {sample["name"]: sample for sample in map(orjson.loads, LINES)}
# vLLM itself answers a tool call that was cut short differently when it streams.
WHOLE = [name for name in SAMPLES if not name.endswith("_cut")]
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
TYPES = {
    CHAT: openai.types.chat.ChatCompletion,
    COMPLETIONS: openai.types.Completion,
    RESPONSES: openai.types.responses.Response,
    MESSAGES: anthropic.types.Message,
}
each_sample = pytest.mark.parametrize("name", WHOLE)
each_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=lambda dialect: dialect.name)
# With everything that the stored form gives a meaning to.
texts = st.lists(
    st.text()
    | st.sampled_from(["%(id)b", "%", "\x01\x02\x1e", '"":\x03', "\n\ndata: [DONE]", '"choices":[]']),
    min_size=1,
    max_size=4,
).map(lambda pieces: "".join(pieces) or "empty")


def load(name):
    sample = SAMPLES[name]
    events = [event.encode() for event in sample["events"]]
    return DIALECTS[sample["path"]], sample["body"], copy.deepcopy(sample["answer"]), events


def split(stream):
    return [event + b"\n\n" for event in stream.split(b"\n\n") if event]


def payload(event):
    return orjson.loads(event.partition(b"data: ")[2])


def essence(value):
    """Without ids, times and nulls, and the count that vLLM's stream alone leaves out."""
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "arguments" in value:  # vLLM respaces them when it does not stream
        value = {**value, "arguments": orjson.loads(value["arguments"])}
    skipped = ("id", "call_id", "created", "created_at", "created_cache_tokens", "parsed_arguments")
    return {k: essence(v) for k, v in value.items() if v is not None and k not in skipped}


def through_sdk(dialect, stream):
    """What the official SDK makes of a stream."""
    reply = httpx2.Response(200, content=stream, headers={"content-type": "text/event-stream"})
    options = {"api_key": "none", "base_url": "http://127.0.0.1:9", "max_retries": 0}
    options["http_client"] = httpx2.Client(transport=httpx2.MockTransport(lambda request: reply))
    if dialect is MESSAGES:
        with anthropic.Anthropic(**options).messages.stream(model="m", messages=[], max_tokens=1) as events:
            return events.get_final_message().to_dict()
    client = openai.OpenAI(**options)
    if dialect is RESPONSES:
        with client.responses.stream(model="m", input="") as events:
            return events.get_final_response().to_dict()
    if dialect is COMPLETIONS:
        chunks = [chunk.to_dict() for chunk in client.completions.create(model="m", prompt="", stream=True)]
        return {**chunks[-1], "choices": [choice for chunk in chunks for choice in chunk["choices"]]}
    with client.chat.completions.stream(model="m", messages=[]) as events:
        answer = events.until_done().current_completion_snapshot.to_dict()
    for choice in answer["choices"]:
        for call in choice["message"].get("tool_calls") or ():
            del call["index"]
    return answer


def rich_answer(dialect, text, thought):
    """A recorded answer, given reasoning and two tool calls where the API has them."""
    _, _, answer, _ = load(f"{dialect.name}_text")
    arguments = orjson.dumps({"q": text}).decode()
    if dialect is CHAT:
        function = {"name": "f", "arguments": arguments}
        calls = [{"id": f"call_{i}", "type": "function", "function": function} for i in range(2)]
        answer["choices"][0]["message"] |= {"content": text, "reasoning": thought, "tool_calls": calls}
    elif dialect is COMPLETIONS:
        answer["choices"][0]["text"] = text
    elif dialect is RESPONSES:
        answer["output"][0]["content"][0]["text"] = text
        content = [{"type": "reasoning_text", "text": thought}]
        answer["output"].insert(0, {"id": "rs_1", "type": "reasoning", "summary": [], "content": content})
        call = {"type": "function_call", "name": "f", "arguments": arguments}
        answer["output"] += [{**call, "id": f"fc_{i}", "call_id": f"call_{i}"} for i in range(2)]
    else:
        answer["content"] = [
            {"type": "thinking", "thinking": thought, "signature": "sig"},
            {"type": "text", "text": text},
            *({"type": "tool_use", "id": f"toolu_{i}", "name": "f", "input": {"q": text}} for i in range(2)),
        ]
    return answer


@each_sample
def test_a_real_stream_assembles_to_the_real_plain_answer(name):
    dialect, _, answer, events = load(name)
    assert essence(dialect.assemble(events)) == essence(answer)
    assert dialect.summarise(answer).finish in ("stop", "length")


@each_sample
def test_replays_equal_the_answer(name):
    dialect, body, answer, _ = load(name)
    stored = dialect.pack(answer)
    assert answer == SAMPLES[name]["answer"]
    replayed = dialect.replay_json(stored, body)
    TYPES[dialect].model_validate_json(replayed)
    expected = essence(answer | ({"prompt_cache_key": body.get("prompt_cache_key")}))
    stream = dialect.replay_stream(stored, body | WITH_USAGE)
    assert essence(orjson.loads(replayed)) == expected
    assert essence(dialect.assemble(split(stream))) == expected
    if dialect is CHAT:
        expected["choices"][0].pop("token_ids", None)  # the SDK does not add up vLLM's own field
    assert essence(through_sdk(dialect, stream)) == expected


@each_dialect
@given(text=texts, thought=texts)
def test_any_text_survives_with_reasoning_and_tool_calls(dialect, text, thought):
    answer = rich_answer(dialect, text, thought)
    stored, body = dialect.pack(answer), {k: answer.get(k) for k in ("user", "metadata", "instructions")}
    assert essence(orjson.loads(dialect.replay_json(stored, body))) == essence(answer)
    assert essence(dialect.assemble(split(dialect.replay_stream(stored, body | WITH_USAGE)))) == essence(
        answer
    )
    assert dialect.summarise(answer).texts == (text,)


@each_dialect
def test_sdks_rebuild_reasoning_and_tool_calls(dialect):
    stored = dialect.pack(rich_answer(dialect, "서울은 맑아요. " * 5, "Let me think. " * 5))
    rebuilt = through_sdk(dialect, dialect.replay_stream(stored, WITH_USAGE))
    assert essence(rebuilt) == essence(orjson.loads(dialect.replay_json(stored, {})))


def test_responses_events_are_valid_and_their_deltas_add_up():
    stored = RESPONSES.pack(rich_answer(RESPONSES, "Sunny", "Hmm"))
    events = [payload(event) for event in split(RESPONSES.replay_stream(stored, {}))]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["delta"] for event in events if "delta" in event] == [
        "Hmm",
        "Sunny",
        *['{"q":"Sunny"}'] * 2,
    ]
    adapter = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    assert [adapter.validate_python(event).type for event in events] == [event["type"] for event in events]


def rechunk(event, draw):
    """The event as several, its text cut at random places."""
    if b"[DONE]" in event[:12]:
        return [event]
    chunk = payload(event)
    choice = (chunk.get("choices") or [{}])[0]
    holder = choice.get("delta") or chunk.get("delta") or choice
    if "tool_calls" in holder:
        holder = holder["tool_calls"][0]["function"]
    keys = ("content", "reasoning", "arguments", "text", "thinking", "partial_json")
    key = next((key for key in keys if holder.get(key)), None)
    if key is None:
        return [event]
    text, pieces = holder[key], []
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=5)))
    for start, end in itertools.pairwise([0, *cuts, len(text)]):
        holder[key] = text[start:end]
        pieces += [b"data: %b\r\n\r\n" % orjson.dumps(chunk), b": keep-alive\n\n"]
    return pieces


@pytest.mark.parametrize("dialect", [CHAT, COMPLETIONS, MESSAGES], ids=lambda dialect: dialect.name)
@given(text=texts, thought=texts, data=st.data())
def test_any_chunking_assembles_to_the_same_answer(dialect, text, thought, data):
    events = split(dialect.replay_stream(dialect.pack(rich_answer(dialect, text, thought)), WITH_USAGE))
    pieces = [piece for event in events for piece in rechunk(event, data.draw)]
    assert dialect.assemble(pieces) == dialect.assemble(events) is not None


@each_sample
def test_truncated_and_failed_streams_give_nothing(name):
    dialect, _, _, events = load(name)
    for end in range(len(events)):
        assert dialect.assemble(events[:end]) is None
        assert dialect.assemble([*events[:end], events[end][: len(events[end]) // 2]]) is None
        assert (
            dialect.assemble([*events[:end], dialect.error_event(ApiError(500, "x")), *events[end:]]) is None
        )


def test_a_choice_that_never_finished_gives_nothing():
    _, _, _, events = load("chat_choices")
    last = max(index for index, event in enumerate(events) if b'"finish_reason":"length"' in event)
    assert CHAT.assemble(events[:last] + events[last + 1 :]) is None


def test_a_tool_call_cut_short_is_never_a_whole_answer():
    assert MESSAGES.assemble(load("messages_tool_cut")[3]) is None
    for name in ("chat_tool_cut", "responses_tool_cut"):
        dialect, _, _, events = load(name)
        assert dialect.summarise(dialect.assemble(events)).finish == "length"


@each_dialect
@given(
    junk=st.recursive(
        st.none() | st.integers(0, 2) | st.sampled_from(["message", "text", "stop", "completed"]),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(["choices", "content", "output", "type", "message"]), inner)
        ),
        max_leaves=8,
    )
)
def test_malformed_answers_are_broken(dialect, junk):
    assert dialect.summarise(junk).finish == "broken"
    assert dialect.assemble([b"data: %b\n\n" % orjson.dumps(junk), b"data: [DONE]\n\n"]) is None


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        *[("tool_calls", "length"), ("content_filter", "filtered")],
        *[(reason, "broken") for reason in ("abort", "error", "repetition", None)],
    ],
)
def test_the_worst_choice_decides(reason, finish):
    _, _, answer, _ = load("chat_choices")
    answer["choices"][1]["finish_reason"] = reason
    assert CHAT.summarise(answer).finish == finish


def test_anthropic_prompt_tokens_include_cached_ones():
    _, _, answer, _ = load("messages_text")
    answer["usage"] |= {"input_tokens": 5, "cache_read_input_tokens": 128, "cache_creation_input_tokens": 16}
    summary = MESSAGES.summarise(answer)
    assert (summary.num_prompt_tokens, summary.num_cached_tokens) == (149, 128)


@each_dialect
def test_usage_may_be_absent(dialect):
    _, _, answer, _ = load(f"{dialect.name}_text")
    del answer["usage"]
    replayed = dialect.assemble(split(dialect.replay_stream(dialect.pack(answer), WITH_USAGE)))
    assert dialect.summarise(replayed) == dialect.summarise(answer)
    assert (dialect.summarise(answer).finish, dialect.summarise(answer).num_cached_tokens) == ("stop", None)


@each_dialect
def test_ids_and_time_are_fresh(dialect, monkeypatch):
    def ids(value):
        if isinstance(value, dict):
            return [value[k] for k in ("id", "call_id") if k in value] + ids(list(value.values()))
        return [found for item in value for found in ids(item)] if isinstance(value, list) else []

    answer = rich_answer(dialect, "text", "thought")
    stored = dialect.pack(answer)
    monkeypatch.setattr(time, "time", lambda: 42.5)
    first, second = (orjson.loads(dialect.replay_json(stored, {})) for _ in range(2))
    assert len(set(ids([answer, first, second]))) == 3 * len(ids(answer))
    assert first.get("created", first.get("created_at")) == (None if dialect is MESSAGES else 42)


def test_nothing_of_the_first_caller_is_stored_or_relayed():
    _, _, answer, events = load("responses_text")
    stored = RESPONSES.pack({**answer, "prompt_cache_key": "pck"})
    second = {"user": "bo", "metadata": {"a": "100%"}, "request_id": "rid-2"}
    relayed = list(map(RESPONSES.relay(second, follower=True), events))
    for secret in (b'"ann"', b'"k":"v"', b"pck", b"rid-1"):
        assert secret not in stored + b"".join(relayed)
    for seen in (orjson.loads(RESPONSES.replay_json(stored, second)), RESPONSES.assemble(relayed)):
        assert (seen["id"], seen["user"], seen["metadata"]) == ("rid-2", "bo", {"a": "100%"})


@each_sample
def test_a_follower_gets_the_same_answer_under_another_id(name):
    dialect, body, _, events = load(name)
    body = {k: v for k, v in body.items() if k not in ("request_id", "prompt_cache_key")} | WITH_USAGE
    assert list(map(dialect.relay(body, follower=False), events)) == events
    relayed = list(map(dialect.relay(body, follower=True), events))
    assert essence(dialect.assemble(relayed)) == essence(dialect.assemble(events))
    assert dialect.assemble(events)["id"].encode() not in b"".join(relayed)


@pytest.mark.parametrize("name", ["chat_text", "completions_text"])
@pytest.mark.parametrize("follower", [False, True])
def test_the_usage_chunk_goes_only_to_those_who_ask(name, follower):
    dialect, body, answer, events = load(name)
    relayed = list(map(dialect.relay(body, follower=follower), events))
    assert [index for index, event in enumerate(relayed) if not event] == [len(events) - 2]
    assert b'"usage"' not in dialect.replay_stream(dialect.pack(answer), body)


@each_dialect
def test_ready_made_text(dialect):
    stored = dialect.from_text("Call us on weekdays, 100% free.", "chat")
    assert TYPES[dialect].model_validate_json(dialect.replay_json(stored, {})).model == "chat"
    summary = dialect.summarise(through_sdk(dialect, dialect.replay_stream(stored, {})))
    assert (summary.texts, summary.finish) == (("Call us on weekdays, 100% free.",), "stop")


@each_dialect
def test_sdks_raise_on_an_error_in_mid_stream(dialect):
    _, _, _, events = load(f"{dialect.name}_text")
    error = ApiError(503, "The engine went away.", code="engine_lost")
    with pytest.raises((openai.APIError, anthropic.APIError), match="The engine went away"):
        through_sdk(dialect, b"".join(events[:2]) + dialect.error_event(error))
    assert orjson.loads(dialect.error_json(error))["error"]["message"] == error.message


def test_another_version_of_the_stored_form_is_refused():
    with pytest.raises(ValueError, match="version"):
        CHAT.replay_json(CHAT.from_text("Hi", "chat").replace(b"answer/", b"answer/9", 1), {})
