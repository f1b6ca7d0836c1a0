import asyncio
import threading

import numpy as np
import pytest

from cache.semantic.index import Backend, Row, VectorIndex, backend
from cache.semantic.learning.wording import unit

DIMENSIONS = 64
NEVER = 2**62


def clustered(count, seed=0):
    random = np.random.default_rng(seed)
    topics = np.random.default_rng(99).normal(size=(300, DIMENSIONS))
    vectors = topics[random.integers(300, size=count)] + random.normal(size=(count, DIMENSIONS)) * 0.6
    return unit(vectors.astype(np.float32))


def rows(vectors, partition="p", start=0, expires_ms=NEVER):
    halves = vectors.astype(np.float16)
    return [(partition, Row(str(n), half.tobytes(), expires_ms)) for n, half in enumerate(halves, start)]


class GpuRules:
    """Stands in for a GPU index: only its calls, with its limits, from one thread."""

    def __init__(self, resources, dimensions, config):
        assert config.useFloat16 and 0 < resources.scratch_bytes <= 256 * 2**20
        self._index, self._threads = backend.faiss.IndexFlatIP(dimensions), resources.threads

    def add(self, vectors, /):
        self._threads.add(threading.get_ident())
        assert len(self._threads) == 1
        self._index.add(vectors)

    def search(self, vectors, count, /):
        self._threads.add(threading.get_ident())
        assert len(self._threads) == 1 and count <= 2048
        return self._index.search(vectors, count)


class GpuResources:
    def __init__(self):
        self.scratch_bytes, self.threads = 0, set()

    def setTempMemory(self, num_bytes):
        self.scratch_bytes = num_bytes


@pytest.fixture(params=["cpu", "cuda"])
async def index(request, monkeypatch):
    if request.param == "cuda" and not backend.faiss.get_num_gpus():
        monkeypatch.setattr(backend.faiss, "get_num_gpus", lambda: 1)
        stand_ins = {"StandardGpuResources": GpuResources, "GpuIndexFlatIP": GpuRules}
        for name, value in (stand_ins | {"GpuIndexFlatConfig": type("Config", (), {})}).items():
            monkeypatch.setattr(backend.faiss, name, value, raising=False)
    index = VectorIndex(Backend(DIMENSIONS, request.param), max_entries=20_000)
    assert index.backend.device == request.param
    yield index
    await index.close()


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
    assert index._partitions["p"].num_rows == index.num_entries == 1000


async def test_changes_during_a_rebuild_are_kept(index):
    vectors = clustered(9000)
    await index.add(rows(vectors[:8000]))
    await index.remove([str(n) for n in range(5000, 8000)])
    compaction, num_rounds = asyncio.create_task(index.compact()), 0
    # Each round runs between two steps of the copy: it removes a row already copied, and adds one.
    while not compaction.done() and num_rounds < 1000:
        if index._rebuild is None:
            await index.search("p", vectors[0], 1)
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
