"""Embedded replicas under `serve run`: scaling up under load, and a config update in mid-stream."""

import re
import uuid

import httpx
import pytest

from tests.support.callers import calling
from tests.support.server import dev_config, eventually, under_serve_run

pytest.importorskip("vllm")


def long_story():
    messages = [{"role": "user", "content": f"Story {uuid.uuid4().hex}"}]
    body = {"model": "chat", "messages": messages, "stream": True}
    return body | {"max_tokens": 150, "ignore_eos": True, "cache": {"use-cache": False}}


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_engines_scale_up_warm_and_drain_without_dropping_a_stream(tmp_path):
    [model] = dev_config()["applications"][0]["args"]["models"]
    autoscaling = {"max_replicas": 2, "target_ongoing_requests": 1, "upscale_delay_s": 1}
    args = {"models": [model | {"autoscaling": autoscaling}], "semantic": {"mode": "off"}}
    with under_serve_run(tmp_path, args) as server, httpx.Client(base_url=server.url, timeout=600) as client:

        def num_metrics(pattern):
            return len(re.findall(pattern, client.get("/metrics").text))

        rules = {"text": "Answer briefly and politely. " * 60}
        client.put("/admin/prompts/rules", json=rules).raise_for_status()
        with calling(server.url, [long_story] * 4, finish_reason="length") as outcomes:
            eventually(
                lambda: len(client.get("/admin/status").json()["models"]["chat"]["replicas"]) == 2, 600, 2
            )
            eventually(lambda: num_metrics(r"warmfront_warmups_total\S* 2.0"), 120, 2)
            eventually(lambda: num_metrics(r"warmfront_vllm_num_requests_running\S* [1-9]") == 2, 300, 2)

            old_replicas = {*server.replicas("gateway"), *server.replicas("engine")}
            server.deploy(args | {"models": [model]})
            eventually(lambda: old_replicas.isdisjoint(server.replicas("")), 600, 2)
            num_before = outcomes.total()
            eventually(lambda: outcomes.total() > num_before + 4, 300, 2)
        assert len(server.replicas("engine")) == 1

    assert set(outcomes) == {"whole"}
