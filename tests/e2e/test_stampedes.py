import json
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

from tests.support.server import eventually
from tests.support.stack import id_of, status_of, text_of

TEXT = "The quick brown fox jumps over a lazy dog, and then it goes home to sleep."


def text_in(lines):
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])


@pytest.mark.parametrize("forms", [[True], [False], [True, True, False, False]])
def test_64_identical_requests_over_two_gateways_cause_one_generation(stack, forms):
    stack.engine.script(text=TEXT, first_delay_s=1, num_chunks=8, chunk_delay_s=0.02)
    callers = list(zip(range(64), cycle(stack.server.gateways()), cycle(forms), strict=False))
    with ThreadPoolExecutor(64) as pool:
        replies = list(pool.map(lambda each: stack.ask("Go", gateway=each[1], stream=each[2]), callers))
    assert len(stack.generations()) == 1
    texts = [
        text_in(reply.text.splitlines()) if stream else text_of(reply)
        for reply, (*_, stream) in zip(replies, callers, strict=True)
    ]
    assert texts == [TEXT] * 64
    statuses = [status_of(reply) for reply in replies]
    assert statuses.count("miss") == 1 and "collapsed" in statuses
    assert len({reply.text.split('"id":')[1].split(",")[0] for reply in replies}) == 64


@pytest.mark.parametrize("follower_gateway", [0, 1])
def test_a_follower_streams_live_and_finishes_after_the_first_caller_leaves(stack, follower_gateway):
    gateways = list(stack.server.gateways())
    stack.engine.script(text=TEXT, num_chunks=10, chunk_delay_s=0.3)
    with (
        stack.stream("Go", gateway=gateways[0]) as first,
        stack.stream("Go", gateway=gateways[follower_gateway]) as follower,
    ):
        lines = follower.iter_lines()
        opening = next(lines)
        assert status_of(follower) == "collapsed" and stack.engine.log()["in_flight"] == 1
        first.close()
        assert text_in([opening, *lines]) == TEXT
    assert status_of(stack.ask("Go")) == "exact" and len(stack.generations()) == 1


def test_the_generation_is_aborted_when_its_last_caller_leaves(stack):
    one, other = stack.server.gateways()
    stack.engine.script(text=TEXT, num_chunks=60, chunk_delay_s=1)
    with stack.stream("Go", gateway=one), stack.stream("Go", gateway=other):
        pass
    eventually(lambda: stack.engine.log()["aborted"] == 1, 20)
    stack.engine.script()
    assert status_of(stack.ask("Go")) == "miss"


def test_a_no_store_answer_is_not_handed_to_others(stack):
    stack.engine.script(num_chunks=5, chunk_delay_s=0.3)
    with stack.stream("Go", cache={"no-store": True}):
        assert status_of(stack.ask("Go")) == "miss"


def test_when_the_leading_gateway_dies(stack):
    (one, leader), (other, _) = stack.server.gateways().items()
    stack.engine.script(text=TEXT, num_chunks=60, chunk_delay_s=1)
    with (
        stack.stream("Go", gateway=one),
        stack.stream("Go", gateway=other) as in_mid_stream,
        ThreadPoolExecutor() as pool,
    ):
        has_nothing_yet = pool.submit(stack.ask, "Go", gateway=other)
        eventually(lambda: stack.metric("warmfront_waiting_requests") == 3)
        stack.engine.script(text="second generation")
        leader.kill()
        lines = [line for line in in_mid_stream.iter_lines() if line]
        assert "error" in json.loads(lines[-1][6:]) and TEXT.startswith(text_in(lines[:-1]))
        assert text_of(has_nothing_yet.result()) == "second generation"
    stack.wait_until_well()


def test_a_claim_that_outlived_its_flight_is_taken_over(stack):
    url, client = next(iter(stack.server.gateways())), stack.redis.client
    stack.engine.script(num_chunks=3, chunk_delay_s=0.2, finish_reason="content_filter")
    with stack.stream("Go", gateway=url) as first:
        key = f"wf:flight:{id_of(first)}"
        claim = client.hgetall(key)
        first.read()
    eventually(lambda: not client.exists(key))
    client.hset(key, mapping=claim), client.expire(key, 60)
    assert status_of(stack.ask("Go", gateway=url)) == "miss"
