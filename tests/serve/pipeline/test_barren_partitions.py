"""A partition whose lookups keep missing gives up its place in a queue at the semantic tier."""

import asyncio

import pytest

from cache.semantic.messages import Finding
from tests.support.gateway import until

BARREN = 20


@pytest.fixture(autouse=True)
def without_timing(monkeypatch):
    monkeypatch.setattr("cache.semantic_line.BARREN", BARREN)
    monkeypatch.setattr("cache.semantic.window._SHARE_OF_TIME", 0)
    monkeypatch.setattr("cache.semantic.window.MIN_SIZE", 1)
    for name in ("FORGET_S", "CROWDED_S", "UNPROMISING_INTERVAL_S"):
        monkeypatch.setattr(f"cache.semantic.window.{name}", 600)


async def num_looked_up(gateway, word, count, **fields):
    before = len(gateway.semantic.calls)
    for number in range(count):
        assert (await gateway.ask(f"Which shelf holds {word} {number}?", **fields)).status_code == 200
    return len(gateway.semantic.calls) - before


async def queue_up(gateway):
    find, release, waiting = gateway.semantic.find, asyncio.Event(), []

    async def held(query):
        waiting.append(query)
        await release.wait()
        return await find(query)

    await num_looked_up(gateway, "book", 3, cache={"namespace": "crowd"})
    gateway.semantic.find = held
    first = asyncio.ensure_future(gateway.ask("Who wrote book 1?", cache={"namespace": "crowd"}))
    await until(lambda: waiting)
    await gateway.ask("Who wrote book 2?", cache={"namespace": "crowd"})
    release.set()
    await first


async def test_it_is_looked_up_while_the_tier_has_time(gateway):
    assert await num_looked_up(gateway, "bolt", BARREN + 5) == BARREN + 5


async def test_it_is_rationed_after_a_queue_and_other_partitions_are_not(gateway):
    await num_looked_up(gateway, "bolt", BARREN)
    await queue_up(gateway)
    assert await num_looked_up(gateway, "nut", 5) == 1
    assert await num_looked_up(gateway, "nut", 5, cache={"namespace": "other"}) == 5
    assert "detail=exact" in (await gateway.ask("Which shelf holds nut 4?")).headers["cache-status"]


async def test_one_hit_ends_the_ration(gateway):
    stored = (await gateway.ask("Where are the nuts?")).headers["cache-status"].split('key="')[1].rstrip('"')
    await num_looked_up(gateway, "bolt", BARREN)
    await queue_up(gateway)
    gateway.semantic.outcome = Finding(stored, "threshold")
    assert await num_looked_up(gateway, "nut", 5) == 5


@pytest.mark.parametrize("reason", ["overloaded", "unavailable", "audit"])
async def test_only_a_search_that_found_nothing_counts(gateway, reason):
    gateway.semantic.outcome = Finding(None, reason)
    await num_looked_up(gateway, "bolt", BARREN)
    await queue_up(gateway)
    assert await num_looked_up(gateway, "nut", 5) == 5


async def test_approved_answers_are_always_looked_for(gateway):
    row = {"question": "How do I get a refund?", "answer": "Ask us."}
    (await gateway.post("/admin/answers", answers=[row])).raise_for_status()
    await num_looked_up(gateway, "bolt", BARREN)
    await queue_up(gateway)
    assert await num_looked_up(gateway, "nut", 5) == 5
