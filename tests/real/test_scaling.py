"""Embedded replicas under `serve run`: scaling up under load, and a config update in mid-stream."""

import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml

from serve.cli.local_ray import quiet_environment
from tests.support.server import Server, dev_config, eventually

pytest.importorskip("vllm")
SERVE = Path(sys.executable).with_name("serve")


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_engines_scale_up_warm_and_drain_without_dropping_a_stream(tmp_path):
    [model] = dev_config()["applications"][0]["args"]["models"]
    model["autoscaling"] = {"max_replicas": 2, "target_ongoing_requests": 1, "upscale_delay_s": 1}
    with tempfile.TemporaryDirectory(prefix="wf-") as home:
        server = Server(
            tmp_path, {"models": [model], "semantic": {"mode": "off"}}, quiet_environment(Path(home))
        )
        server.start([SERVE, "run", server.config])
        try:
            scale_up_then_down(server, httpx.Client(base_url=server.url, timeout=600))
        finally:
            server.stop()


def scale_up_then_down(server, client):
    stop, served = threading.Event(), []

    def replicas():
        return client.get("/admin/status").json()["models"]["chat"]["replicas"]

    def keep_streaming(number):
        while not stop.is_set():
            body = {
                "model": "chat",
                "messages": [{"role": "user", "content": f"Story {number}"}],
                "stream": True,
            }
            body |= {"max_tokens": 150, "ignore_eos": True, "cache": {"use-cache": False}}
            reply = client.post("/v1/chat/completions", json=body)
            served.append(
                reply.text.endswith("data: [DONE]\n\n") and '"finish_reason":"length"' in reply.text
            )

    client.put("/admin/prompts/rules", json={"text": "Answer briefly and politely. " * 60}).raise_for_status()
    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(keep_streaming, number) for number in range(4)]
        try:
            eventually(lambda: len(replicas()) == 2, 600, 2)
            warmups = re.compile(r"warmfront_warmups_total\S* 2.0")
            eventually(lambda: warmups.search(client.get("/metrics").text), 120, 2)
            generating = re.compile(r"warmfront_vllm_num_requests_running\S* [1-9]")
            eventually(lambda: len(generating.findall(client.get("/metrics").text)) == 2, 300, 2)

            config = yaml.safe_load(server.config.read_text())
            config["applications"][0]["args"]["models"][0].pop("autoscaling")
            server.config.write_text(yaml.safe_dump(config))
            old_gateways = set(server.replicas("gateway"))
            subprocess.run(
                [SERVE, "deploy", server.config, "--address", "http://127.0.0.1:8265"],
                env=server.env,
                check=True,
            )
            eventually(
                lambda: (
                    len(server.replicas("engine")) == 1
                    and old_gateways.isdisjoint(server.replicas("gateway"))
                ),
                600,
                2,
            )
        finally:
            stop.set()
        for stream in streams:
            stream.result()
    assert served and all(served)
