import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from cache.semantic.check.judge import NoVerdict
from cache.semantic.messages import Asker, Finding
from cache.store.labels import Labels
from engine.wire import EngineDown, Head
from serve.deployments.judge_calls import JudgeCalls
from serve.models.replicas import EngineReplicas
from serve.monitoring import health
from serve.monitoring.metrics import Overhead
from tests.support.gateway import Gateway, settings_for, until
from tests.support.stack import id_of, status_of, text_of

ASKER = Asker(Labels("default", "chat"))


async def test_any_error_of_the_semantic_replica_is_a_counted_miss(gateway):
    gateway.semantic.outcome = RuntimeError("FAISS failed")
    reply = await gateway.ask("Hello")
    assert (reply.status_code, status_of(reply)) == (200, "miss")
    assert await gateway.metric("warmfront_cache_faults_total", part="semantic") == 1
    assert (await gateway.http.get("/admin/semantic/samples")).status_code == 503


async def test_any_error_of_an_engine_replica_means_that_it_is_down():
    class Failing:
        async def __anext__(self):
            raise RuntimeError("the engine core died")

        def cancel(self):
            pass

    method = SimpleNamespace(remote=lambda *_, replica: Failing())
    replicas = EngineReplicas(SimpleNamespace(options=lambda **_: method), "chat", None)
    with pytest.raises(EngineDown, match="RuntimeError"):
        await anext(replicas.send("one", "/v1/completions", {}, {}))


async def test_a_hit_withheld_for_an_audit_is_served_when_the_engine_fails(gateway):
    first = await gateway.ask("Hello")
    gateway.semantic.outcome = Finding(None, "audit", withheld_id=id_of(first))
    assert status_of(await gateway.ask("Hi")) == "miss"
    gateway.engine.script(status=503)
    reply = await gateway.ask("Hi there")
    assert (status_of(reply), text_of(reply)) == ("semantic", text_of(first))
    await gateway.post("/admin/invalidate", id=id_of(first))
    assert (await gateway.ask("Hi there")).status_code == 503


async def test_only_if_cached_asks_for_no_audit(gateway):
    for only_if_cached in (True, False):
        await gateway.ask("Hello", cache={"only-if-cached": only_if_cached})
    assert [query.may_generate for (query,) in gateway.semantic.calls] == [False, True]


async def test_a_judge_that_refuses_fails_its_self_test_and_a_busy_one_is_asked_again(gateway):
    judge = JudgeCalls(gateway.process.tenants, gateway.process.models, Overhead(CollectorRegistry()))
    body = {"messages": [{"role": "user", "content": "Same?"}]}
    gateway.engine.script(status=400)
    assert await judge.ask("chat", body, None) == {}
    for status, asker in ((400, ASKER), (408, None), (429, None), (500, None)):
        gateway.engine.script(status=status)
        with pytest.raises(NoVerdict):
            await judge.ask("chat", body, asker)


async def test_a_check_goes_ahead_of_generations_unless_the_engine_refuses_priorities(gateway):
    judge = JudgeCalls(gateway.process.tenants, gateway.process.models, Overhead(CollectorRegistry()))

    async def priorities(*askers):
        gateway.engine.clear()
        for asker in askers:
            assert await judge.ask("chat", {"messages": [{"role": "user", "content": "Same?"}]}, asker)
        return [request["body"].get("priority") for request in gateway.engine.log()["requests"]]

    assert await priorities(ASKER, replace(ASKER, priority=100)) == [-1, 100]
    gateway.engine.script(refused_field="priority")
    assert await priorities(ASKER, ASKER) == [-1, None, None]


@pytest.mark.parametrize(("given", "status"), [(400, 400), (501, 501), (500, 503)])
async def test_an_engine_error_keeps_its_message(gateway, given, status):
    gateway.engine.script(status=given)
    for path in ("/v1/chat/completions", "/v1/messages"):
        reply = await gateway.ask("Hello", path=path)
        assert reply.status_code == status and "Scripted error" in reply.json()["error"]["message"]


async def test_a_validation_error_on_messages_comes_in_anthropics_shape(gateway, monkeypatch):
    async def refuse(*_):
        yield Head(400, False, "")
        yield b'{"error": {"message": "max_tokens is required", "type": "Bad Request", "code": 400}}'

    monkeypatch.setattr(gateway.backend, "send", refuse)
    assert (await gateway.ask("Hello", path="/v1/messages")).json() == {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": "max_tokens is required"},
    }


async def test_a_batch_never_mixes_the_vectors_of_two_models(gateway, monkeypatch):
    await gateway.post("/v1/embeddings", model="chat", input=["a"])
    old = gateway.backend.identity
    monkeypatch.setattr(gateway.process.models, "identity", lambda name: old)
    gateway.backend.identity = "new weights"
    reply = await gateway.post("/v1/embeddings", model="chat", input=["a", "b"])
    assert (status_of(reply), len(reply.json()["data"])) == ("miss", 2)
    assert gateway.engine.log()["requests"][-1]["body"]["input"] == ["a", "b"]


async def test_an_exception_in_the_model_watcher_ends_nothing(gateway, monkeypatch):
    refresh, calls = gateway.backend.refresh, []

    async def fail_once():
        calls.append(None)
        if len(calls) == 1:
            raise RuntimeError("an upstream answered with something unforeseen")
        await refresh()

    monkeypatch.setattr(gateway.backend, "refresh", fail_once)
    await until(lambda: len(calls) > 1)
    reply = await gateway.ask("Hello")
    assert (reply.status_code, status_of(reply)) == (200, "miss")


@pytest.mark.parametrize(
    ("priorities", "statuses", "generated"),
    [
        ((100, 0, 0), ["miss", "miss", "collapsed"], [100, 0]),
        ((100, 20, 50), ["miss", "miss", "collapsed"], [100, 20]),
        ((0, 100), ["miss", "collapsed"], [0]),
        ((100, 100), ["miss", "collapsed"], [100]),
    ],
)
async def test_a_request_joins_no_generation_of_a_lower_priority(gateway, priorities, statuses, generated):
    def sent():
        return [request["body"]["priority"] for request in gateway.engine.log()["requests"]]

    gateway.engine.script(first_delay_s=1.5)
    asked = []
    for priority in priorities:
        asked.append(asyncio.create_task(gateway.ask("Hello", priority=priority)))
        await until(lambda: sent() == generated[: len(asked)])
    assert [status_of(await each) for each in asked] == statuses
    assert sent() == generated


async def test_a_batch_of_embeddings_counts_one_fault(gateway, redis_server):
    redis_server.kill()
    reply = await gateway.post("/v1/embeddings", model="chat", input=list("abcdef"))
    assert len(reply.json()["data"]) == 6
    assert await gateway.metric("warmfront_cache_faults_total", part="redis") == 1


async def test_audits_and_judging_are_counted_as_the_tenants_overhead(gateway):
    first = await gateway.ask("Hello")
    gateway.semantic.outcome = Finding(None, "audit", withheld_id=id_of(first))
    usage = (await gateway.ask("Hi")).json()["usage"]
    counted = await gateway.metric("warmfront_overhead_tokens_total", tenant="default", cause="audit")
    assert counted == usage["total_tokens"] == await gateway.metric("warmfront_overhead_tokens_total")

    registry = CollectorRegistry()
    judge = JudgeCalls(gateway.process.tenants, gateway.process.models, Overhead(registry))
    body = {"messages": [{"role": "user", "content": "Same?"}]}
    await judge.ask("chat", body, None)  # The self-test, which is no tenant's cost.
    usage = (await judge.ask("chat", body, ASKER))["usage"]
    labels = {"tenant": "default", "model": "chat", "cause": "judge", "kind": "prompt"}
    assert registry.get_sample_value("warmfront_overhead_tokens_total", labels) == usage["prompt_tokens"] > 0


async def test_a_redis_that_refuses_the_password_is_named_in_health_and_on_the_terminal(
    redis_server, engine, monkeypatch, capfd
):
    monkeypatch.setattr(health, "REDIS_PATIENCE_S", 0)
    gateway = Gateway(settings_for(redis_server.url.replace("//", "//kim:secret@"), engine), engine)
    await gateway.process.start("127.0.0.1", {})
    await until(lambda: "Correct the user and the password" in capfd.readouterr().err)
    reply = await gateway.http.get("/health")
    await gateway.close()
    assert [problem["deployment"] for problem in reply.json()["problems"]] == ["redis"]
    assert reply.status_code == 503 and "kim" not in reply.text and "secret" not in reply.text


async def test_a_match_that_is_gone_is_not_counted_under_a_hits_reason(gateway):
    gateway.semantic.outcome = Finding("0" * 32, "threshold")
    assert "fwd=miss; detail=gone" in (await gateway.ask("Where are the nuts?")).headers["cache-status"]
