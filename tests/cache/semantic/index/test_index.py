import asyncio
from contextlib import nullcontext

import numpy as np
import pytest

from cache.semantic.embedding.vectors import unit
from cache.semantic.index import Backend, Row, VectorIndex, backend
from tests.support.stand_in_card import StandInCard

DIMENSIONS = 64
NEVER = 2**62
SMALL_BUDGET = 2**19  # For 3,500 rows, in shards of 248.


def clustered(count, seed=0):
    random = np.random.default_rng(seed)
    topics = np.random.default_rng(99).normal(size=(300, DIMENSIONS))
    vectors = topics[random.integers(300, size=count)] + random.normal(size=(count, DIMENSIONS)) * 0.6
    return unit(vectors.astype(np.float32))


def rows(vectors, partition="p", start=0, expires_ms=NEVER):
    halves = vectors.astype(np.float16)
    return [(partition, Row(str(n), half.tobytes(), expires_ms)) for n, half in enumerate(halves, start)]


@pytest.fixture
def card(monkeypatch):
    return StandInCard(monkeypatch)


@pytest.fixture
async def make_index():
    made = []

    def make(device, gpu_bytes=16 * 2**20, dimensions=DIMENSIONS, max_entries=20_000):
        made.append(VectorIndex(Backend(dimensions, device, gpu_bytes), max_entries))
        assert made[-1].backend.device == device
        return made[-1]

    yield make
    for index in made:
        await index.close()


@pytest.fixture(params=["cpu", "cuda", "small card"])
def index(request, monkeypatch, make_index):
    if request.param == "cpu":
        return make_index("cpu")
    if not backend.faiss.get_num_gpus():
        StandInCard(monkeypatch)
    return make_index("cuda", SMALL_BUDGET) if request.param == "small card" else make_index("cuda")


async def num_found(index, vectors, start=0):
    found = [await index.search("p", vector, 1) for vector in vectors]
    return sum(ids == [str(n)] for n, ids in enumerate(found, start))


@pytest.mark.parametrize("size", [1, 100, 1000, 12_000])
async def test_finds_the_nearest_at_every_size(index, size):
    vectors, queries = clustered(size), clustered(30, seed=1)
    await index.add(rows(vectors))
    await index.compact()
    recalls = []
    for query in queries:
        truth = {str(n) for n in np.argsort(-(vectors @ query))[:10]}
        recalls.append(len(truth & {*await index.search("p", query, 10)}) / len(truth))
    assert np.mean(recalls) >= 0.95


async def test_partitions_are_apart_and_empty_ones_go(index):
    vectors = clustered(2)
    await index.add(rows(vectors[:1], "a") + rows(vectors[1:], "b", start=1))
    assert await index.search("b", vectors[0], 5) == ["1"]
    await index.remove(["1", "unknown"])
    assert await index.search("b", vectors[0], 5) == []
    assert (index.num_entries, index.num_partitions) == (1, 1)


async def test_tombstones_are_skipped_and_compaction_frees_them(index):
    vectors = clustered(6000)
    await index.add(rows(vectors))
    order = [str(n) for n in np.argsort(-(vectors @ vectors[0]))]
    await index.remove(order[:1500])
    assert (await index.search("p", vectors[0], 1))[0] in order[1500:1510]
    await index.remove(order[1500:5000])
    await index.compact()
    assert (await index.search("p", vectors[0], 1))[0] in order[5000:5010]
    assert index.num_entries == 1000 >= 0.75 * sum(shard.num_rows for shard in index._partitions["p"])


async def test_changes_during_a_rebuild_are_kept(index):
    vectors = clustered(9000)
    await index.add(rows(vectors[:8000]))
    await index.remove([str(n) for n in range(1000, 8000, 2)])
    compaction, num_rounds = asyncio.create_task(index.compact()), 0
    # Each round runs between two steps of the copy: it removes a row already copied, and adds one.
    while not compaction.done() and num_rounds < 1000:
        if await index._worker.run(lambda: index._rebuild) is None:  # During a step it always is.
            continue
        await index.remove([str(num_rounds)])
        await index.add(rows(vectors[8000 + num_rounds][None], start=8000 + num_rounds))
        num_rounds += 1
    await compaction
    assert num_rounds > 5
    for n in range(num_rounds):
        assert str(n) not in await index.search("p", vectors[n], 3)
        assert await index.search("p", vectors[8000 + n], 1) == [str(8000 + n)]


async def test_an_entry_stored_again_replaces_its_row(index):
    first, second = clustered(2)
    await index.add(rows(first[None], "a", expires_ms=10) * 2)
    await index.add(rows(second[None], "b", expires_ms=20))
    assert (await index.search("a", first, 5), await index.search("b", first, 5)) == ([], ["0"])
    assert (await index.expired(15), await index.expired(20)) == ([], ["0"])


async def test_the_index_stops_at_its_limit(index):
    await index.add(rows(clustered(20_100), expires_ms=5))
    assert index.num_entries == len(await index.expired(5)) == 20_000


@pytest.mark.parametrize("size", [100_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
async def test_an_add_copies_no_more_than_a_shard_at_any_size(card, make_index, size):
    card.keeps_vectors = False
    index, vector = make_index("cuda", 2 * 2**30, 640, 2 * size), bytes(1280)
    shard_bytes = 65_536 * 1280
    await index.add([("p", Row(str(n), vector, NEVER)) for n in range(size)])
    assert card.used_bytes > 0.99 * size * 1280
    assert max(card.copies) < shard_bytes and card.peak_bytes < card.used_bytes + shard_bytes
    assert sum(card.copies) / size < 0.51 * shard_bytes / 64


async def test_the_card_keeps_to_its_budget_and_the_rest_is_found_on_the_cpu(card, make_index):
    index, vectors = make_index("cuda", SMALL_BUDGET), clustered(7000)
    await index.add(rows(vectors[:6000]))
    await index.compact()
    assert card.used_bytes > 0.8 * SMALL_BUDGET
    assert await num_found(index, vectors[3000:4000], 3000) == 1000

    await index.remove([str(n) for n in range(0, 6000, 2)])
    await index.compact()
    assert card.used_bytes < 0.5 * SMALL_BUDGET
    await index.add(rows(vectors[6000:], start=6000))
    assert card.used_bytes > 0.6 * SMALL_BUDGET and card.peak_bytes <= SMALL_BUDGET
    assert await num_found(index, vectors[6800:], 6800) == 200

    await index.remove(await index.ids())
    assert (card.used_bytes, index.backend.card.num_rows, index.num_partitions) == (0, 0, 0)
    assert len(card.threads) == 1


async def test_no_budget_keeps_the_index_off_the_card(card):
    assert Backend(DIMENSIONS, "cuda", 0).device == "cpu"


@pytest.mark.parametrize("has_taken_the_rows", [False, True])
async def test_rows_that_the_card_refuses_go_to_the_cpu_until_it_has_rested(
    card, make_index, monkeypatch, has_taken_the_rows
):
    index, vectors = make_index("cuda"), clustered(900)
    await index.add(rows(vectors[:300]))
    card.is_full, card.fails_late = True, has_taken_the_rows
    await index.add(rows(vectors[300:600], start=300))
    assert await num_found(index, vectors[:600]) == 600
    await index.compact()

    card.is_full, used_bytes = False, card.used_bytes
    monkeypatch.setattr("cache.semantic.index.card.REST_AFTER_FAULT_S", 0)
    await index.add(rows(vectors[600:], start=600))
    assert await num_found(index, vectors) == 900 and card.used_bytes > used_bytes


async def test_a_rebuild_that_the_card_refuses_ends_on_the_cpu(card, make_index):
    index, vectors = make_index("cuda"), clustered(600)
    await index.add(rows(vectors))
    await index.remove([str(n) for n in range(400)])
    card.is_full = True
    await index.compact()
    assert await num_found(index, vectors[400:], 400) == 200 and card.used_bytes == 0


class Failing:
    """An index on the CPU, whose add can fail after it has taken some of the rows."""

    is_due = False

    def __init__(self, index):
        self._index, self.search = index, index.search

    def add(self, vectors):
        self._index.add(vectors[: 3 if Failing.is_due else None])
        if Failing.is_due:
            Failing.is_due = False
            raise MemoryError


@pytest.mark.parametrize("size", [120, 300])
async def test_a_failed_add_changes_nothing_and_can_be_tried_again(make_index, monkeypatch, size):
    index, vectors, flat = make_index("cpu"), clustered(size + 1010), Backend.flat
    monkeypatch.setattr(Backend, "flat", lambda self: Failing(flat(self)))
    await index.add(rows(vectors[:size]))
    again_and_new = rows(vectors[:1], expires_ms=5) + rows(vectors[size : size + 10], start=size)
    monkeypatch.setattr(Failing, "is_due", True)
    with pytest.raises(MemoryError):
        await index.add(again_and_new)
    assert (index.num_entries, await index.expired(5)) == (size, [])
    assert await num_found(index, vectors[: size + 10]) == size

    await index.add(again_and_new + rows(vectors[size + 10 :], start=size + 10))
    assert await num_found(index, vectors) == len(vectors) and await index.expired(5) == ["0"]
    Failing.is_due = size > 128
    with pytest.raises(MemoryError) if Failing.is_due else nullcontext():
        await index.compact()
    await index.compact()
    assert not any(shard.is_damaged for shard in index._partitions["p"])
    assert await num_found(index, vectors[:400]) == 400
