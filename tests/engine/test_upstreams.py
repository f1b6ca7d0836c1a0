import asyncio
import signal

import aiohttp
import pytest

from engine import upstreams
from engine.pool import Job, Pool
from engine.settings import EngineSettings
from engine.wire import LOWEST_CALLER_PRIORITY, EngineDown, Overloaded
from tests.support.redis_server import free_port
from tests.support.scripted_engine import ScriptedEngine


@pytest.fixture
async def pool_of():
    engines, backends = [], []

    async def start(num_engines, **more):
        engines.extend(ScriptedEngine().start() for _ in range(num_engines))
        settings = EngineSettings(name="chat", upstreams=[engine.url for engine in engines], **more)
        backends.append(backend := upstreams.Upstreams(settings))
        await backend.refresh()
        return Pool(settings, backend, "gateway"), engines

    yield start
    for backend in backends:
        await backend.close()
    for engine in engines:
        engine.kill()


async def probe(pool, times):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upstreams, "PROBE_TIMEOUT", aiohttp.ClientTimeout(total=0.2))
        for _ in range(times):
            await pool.backend.refresh()


def job(**fields):
    return Job("/v1/completions", {"prompt": "Hello", **fields})


async def test_a_frozen_only_upstream_is_given_up_and_taken_back(pool_of):
    pool, [engine] = await pool_of(1)
    engine.script(chunk_delay_s=60)
    streaming = pool.send(job(stream=True))
    await anext(streaming), await anext(streaming)
    engine.process.send_signal(signal.SIGSTOP)
    waits = [asyncio.ensure_future(each) for each in (pool.fetch(job()), anext(streaming))]

    await probe(pool, upstreams.TIMEOUTS_WHEN_FROZEN - 1)
    assert pool.backend.replicas() and not any(wait.done() for wait in waits)
    await probe(pool, 1)
    assert not pool.backend.replicas()
    for wait in waits:
        with pytest.raises(EngineDown):
            await asyncio.wait_for(wait, 10)

    engine.process.send_signal(signal.SIGCONT)
    await pool.backend.refresh()
    assert pool.backend.replicas()


async def test_a_request_on_a_frozen_upstream_moves_to_another(pool_of):
    pool, engines = await pool_of(2)
    request = job()
    waiting = asyncio.create_task(pool.fetch(request))
    await asyncio.sleep(0)  # A replica has been chosen, and has been sent nothing yet.
    frozen = request.replica
    engines[int(frozen[-1])].process.send_signal(signal.SIGSTOP)
    await probe(pool, upstreams.TIMEOUTS_WHEN_FROZEN)
    head, _ = await asyncio.wait_for(waiting, 10)
    assert head.status == 200 and request.replica != frozen


@pytest.mark.parametrize("password", ["s3cret", "s3cret@x", "s3cret/x"])
async def test_a_problem_never_shows_a_password(password):
    engine = ScriptedEngine().start()
    places = (f"127.0.0.1:{free_port()}/v1", f"127.0.0.1:{engine.port}/wrong", "127.0.0.1:port/v1")
    settings = EngineSettings(name="chat", upstreams=[f"http://kim:{password}@{place}" for place in places])
    try:
        async with asyncio.timeout(30):
            backend = upstreams.Upstreams(settings)
            await backend.refresh()
            await backend.close()
    finally:
        engine.kill()
    for place, problem in zip(places, backend.problems.values(), strict=True):
        assert f"http://{place} did not list" in problem and "s3cret" not in problem and "kim" not in problem


async def test_low_priority_work_leaves_room_for_live_requests(pool_of):
    pool, [engine] = await pool_of(1, max_in_flight=4)
    engine.script(chunk_delay_s=60)
    *admitted, refused = (pool.send(job(stream=True, priority=LOWEST_CALLER_PRIORITY)) for _ in range(4))
    live = pool.send(job(stream=True))
    for stream in admitted:
        await anext(stream)
    with pytest.raises(Overloaded):
        await anext(refused)
    assert (await anext(live)).status == 200
    for stream in (*admitted, live):
        await stream.aclose()


async def test_a_full_pool_still_warms_a_replica(pool_of):
    pool, [engine] = await pool_of(1, max_in_flight=1)
    engine.script(chunk_delay_s=60)
    [replica] = pool.backend.replicas()
    body = {"prompt": "Hello", "stream": True, "priority": LOWEST_CALLER_PRIORITY}
    streams = pool.send(job(stream=True)), pool.send(Job("/v1/completions", body, replica=replica))
    assert [(await anext(stream)).status for stream in streams] == [200, 200]
    for stream in streams:
        await stream.aclose()
