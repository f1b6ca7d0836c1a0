"""The scripted engine speaks the dialects as vLLM does, and fails as it is told."""

import base64
import struct
import time

import httpx
import pytest

from serve.api.dialects import CHAT, COMPLETIONS, DIALECTS, MESSAGES, RESPONSES
from tests.support.scripted_engine import ScriptedEngine

QUESTION = [{"role": "user", "content": "Why?"}]
BODIES = {
    CHAT: {"messages": QUESTION},
    COMPLETIONS: {"prompt": "Why?"},
    RESPONSES: {"input": "Why?"},
    MESSAGES: {"messages": QUESTION, "max_tokens": 50},
}
each_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=lambda dialect: dialect.name)


@pytest.fixture(scope="module")
def running():
    engine = ScriptedEngine().start()
    with httpx.Client(base_url=engine.url.removesuffix("/v1"), trust_env=False, timeout=30) as client:
        yield engine, client
    engine.kill()


@pytest.fixture
def engine(running):
    running[0].script()
    running[0].clear()
    return running[0]


@pytest.fixture
def client(running, engine):
    return running[1]


def both_ways(client, dialect):
    plain = client.post(dialect.path, json=BODIES[dialect]).json()
    stream = client.post(dialect.path, json=dialect.for_engine({**BODIES[dialect], "stream": True})).content
    assembled = dialect.assemble([event + b"\n\n" for event in stream.split(b"\n\n") if event])
    return dialect.summarise(plain), dialect.summarise(assembled)


@each_dialect
def test_every_generation_differs(client, engine, dialect):
    plain, streamed = both_ways(client, dialect)
    assert plain.texts != streamed.texts
    assert streamed.texts[0].endswith(" to: Why?")
    assert [request["path"] for request in engine.log()["requests"]] == [dialect.path] * 2


@each_dialect
def test_a_stream_equals_the_plain_answer(client, engine, dialect):
    engine.script(answers={"Why": "Because."}, finish_reason="length")
    plain, streamed = both_ways(client, dialect)
    assert plain == streamed
    assert (plain.texts, plain.finish, plain.num_completion_tokens) == (("Because.",), "length", 2)


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES, MESSAGES], ids=lambda dialect: dialect.name)
def test_tool_call(client, engine, dialect):
    engine.script(tool_call={"name": "weather", "arguments": {"city": "Seoul"}})
    plain, streamed = both_ways(client, dialect)
    assert plain == streamed
    assert (plain.tool_arguments, plain.finish) == (('{"city":"Seoul"}',), "stop")


@pytest.mark.parametrize("break_after", [0, 2])
@pytest.mark.parametrize("stream", [False, True])
def test_a_dropped_connection_is_not_an_abort(client, engine, break_after, stream):
    engine.script(break_after=break_after)
    with pytest.raises(httpx.TransportError):
        client.post(CHAT.path, json={**BODIES[CHAT], "stream": stream})
    assert engine.log()["aborted"] == 0


def test_a_caller_who_leaves_is_counted(client, engine):
    engine.script(chunk_delay_s=60)
    with client.stream("POST", CHAT.path, json={**BODIES[CHAT], "stream": True}):
        assert engine.log()["in_flight"] == 1
    deadline = time.monotonic() + 30
    while engine.log()["in_flight"] and time.monotonic() < deadline:
        time.sleep(0.01)
    assert engine.log()["aborted"] == 1


def test_prefixes_are_remembered_per_salt(client):
    def cached(salt):
        answer = client.post(COMPLETIONS.path, json={"prompt": "x" * 650, "cache_salt": salt}).json()
        return COMPLETIONS.summarise(answer).num_cached_tokens

    assert [cached("a"), cached("a"), cached("b")] == [0, 160, 0]


def test_embeddings_and_rerank(client):
    floats = client.post("/v1/embeddings", json={"input": ["a", "b"]}).json()["data"][1]["embedding"]
    packed = client.post("/v1/embeddings", json={"input": "b", "encoding_format": "base64"}).json()["data"]
    assert list(struct.unpack("<16f", base64.b64decode(packed[0]["embedding"]))) == floats
    ranked = client.post("/v1/rerank", json={"query": "red fox", "documents": ["a dog", "a fox"]}).json()
    assert [result["index"] for result in ranked["results"]] == [1, 0]


def test_restarts_on_the_same_port(client, engine):
    engine.script(status=503)
    assert client.post(CHAT.path, json=BODIES[CHAT]).status_code == 503
    engine.kill()
    engine.start()
    assert client.post(CHAT.path, json=BODIES[CHAT]).status_code == 200
