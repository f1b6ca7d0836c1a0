"""Purges and fences, with each race forced in order."""

import asyncio

import pytest

from cache.settings import RedisSettings
from cache.store import Hit, Labels, NewEntry, Store
from cache.store import purge as purging
from cache.store.link import RedisLink, RedisUnavailable
from cache.store.purge import Selector, purge, tidy

PLAIN, TAGGED = Labels("acme", "chat"), Labels("acme", "chat", tags=("doc:1",))


@pytest.fixture
async def connect(redis_server):
    links = []

    def connect(**settings):
        links.append(RedisLink(RedisSettings(url=redis_server.url, **settings)))
        return Store(links[-1])

    yield connect
    for link in links:
        await link.close()


@pytest.fixture
async def store(connect):
    return connect()


async def put(store, id, labels=PLAIN, ttl_s=60):
    assert await store.put(NewEntry(id, await store.fence(), labels, b"answer", ttl_s))


async def hits(store, id, requester=PLAIN):
    return isinstance(await store.lookup(id, requester), Hit)


async def test_an_answer_begun_before_a_purge_is_not_stored(store):
    miss = await store.lookup("a", TAGGED)
    await purge(store, Selector(tag="doc:1"))
    assert not await store.put(NewEntry("a", miss.born, TAGGED, b"old", 60))
    assert await store.put(NewEntry("a", miss.born, PLAIN, b"unrelated", 60))


async def test_the_requesters_tags_count_as_well_as_the_entrys(store):
    await put(store, "a")
    assert await hits(store, "a", TAGGED)
    assert await purge(store, Selector(tag="doc:1")) == 0
    assert not await hits(store, "a", TAGGED) and await hits(store, "a")


async def test_a_tenant_narrows_a_selector(store):
    theirs = Labels("globex", "chat", tags=("doc:1",))
    await put(store, "a", TAGGED), await put(store, "b", theirs)
    assert await purge(store, Selector(tag="doc:1", tenant="acme")) == 1
    assert await hits(store, "b", theirs)


async def test_a_purge_holds_although_its_index_was_evicted(store, redis_server):
    await put(store, "a", TAGGED)
    redis_server.client.delete("wf:tag:doc:1")
    await purge(store, Selector(tag="doc:1"))
    assert not await hits(store, "a")
    await tidy(store)
    assert not redis_server.client.exists("wf:entry:a")


async def test_losing_the_marks_invalidates_entries_and_generations(store, redis_server):
    await put(store, "a")
    born = await store.fence()
    redis_server.client.delete("wf:marks")
    assert not await hits(store, "a") and not await hits(store, "a")
    assert not await store.put(NewEntry("b", born, PLAIN, b"", 60))


@pytest.mark.parametrize("trust_restarts", [False, True])
async def test_a_restored_snapshot_does_not_revive_a_purged_answer(connect, redis_server, trust_restarts):
    store = connect(trust_restarts=trust_restarts)
    await put(store, "a", TAGGED)
    redis_server.client.save()
    await purge(store, Selector(tag="doc:1"))
    redis_server.kill(), redis_server.start()
    assert await hits(connect(trust_restarts=trust_restarts), "a") == trust_restarts


async def test_a_new_connection_to_the_same_server_keeps_the_cache(store, connect):
    await put(store, "a")
    assert await hits(connect(), "a")


async def test_a_purge_holds_although_the_clock_stepped_back(store, redis_server):
    redis_server.client.zadd("wf:marks", {"#clock": await store.fence() + 3600 * 10**6})
    await put(store, "a", TAGGED)
    assert await purge(store, Selector(tag="doc:1")) == 1


async def test_marks_are_bounded_and_dropping_one_fails_safe(store, redis_server, monkeypatch):
    monkeypatch.setattr(purging, "MAX_MARKS", 10)
    born = await store.fence()
    for number in range(1, 40):
        await purge(store, Selector(tag=f"doc:{number}"))
    assert redis_server.client.zcard("wf:marks") <= 11
    assert not await store.put(NewEntry("a", born, TAGGED, b"", 60))


async def test_indexes_shrink_as_entries_vanish(store, redis_server):
    await asyncio.gather(*(put(store, f"e{number}", TAGGED) for number in range(500)))
    redis_server.client.delete(*(f"wf:entry:e{number}" for number in range(1, 500)))
    await tidy(store)
    assert redis_server.client.smembers("wf:tag:doc:1") == {b"e0"}


@pytest.mark.parametrize(
    "selector", [{}, {"all": False}, {"tag": "a", "user": "b"}, {"tags": ["a"]}, {"tag": ""}]
)
def test_an_unclear_selector_is_refused(selector):
    with pytest.raises(ValueError, match="validation error"):
        Selector(**selector)


async def test_replies_stay_with_their_calls_after_a_timeout(store, redis_server):
    await store.link.call("PING")
    redis_server.freeze()
    with pytest.raises(RedisUnavailable):
        await store.link.call("ECHO", "late", deadline_s=0.01)
    redis_server.thaw()
    assert await store.link.call("ECHO", "mine") == b"mine"


async def test_each_call_keeps_its_own_deadline_in_any_order(store, redis_server):
    await store.link.call("PING", deadline_s=0.2)
    redis_server.freeze()
    patient, later, sooner, left = (
        asyncio.create_task(store.link.call("ECHO", "mine", deadline_s=each)) for each in (60, 0.4, 0.1, 0.05)
    )
    await asyncio.sleep(0)
    left.cancel()
    for call in (sooner, later):
        with pytest.raises(RedisUnavailable, match="in time"):
            await asyncio.wait_for(call, 5)
    redis_server.thaw()
    assert await patient == b"mine"


async def test_fields_are_fenced_by_each_rows_own_marks_and_by_the_requesters(store):
    async def found(requester):
        rows = await store.fields(["old", "new", "other"], ["body"], requester)
        return [row is not None for row in rows]

    await put(store, "old"), await put(store, "other", Labels("acme", "chat", tags=("doc:2",)))
    await purge(store, Selector(tag="doc:1")), await purge(store, Selector(tag="doc:2"))
    await put(store, "new")
    assert await found(TAGGED) == [False, True, False]
    assert await found(PLAIN) == await found(None) == [True, True, False]
