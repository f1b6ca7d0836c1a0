import json

import pytest
import yaml

from cache.settings import RedisSettings
from engine.gpu import Gpu
from engine.settings import EngineSettings
from serve.cli.checks.footprint import read_footprint
from serve.cli.checks.gpus import GIB, judge_cards, judge_cpu_fit, judge_gpu_fit
from serve.cli.checks.redis_server import check_redis, judge_server
from serve.settings import read_settings
from tests.support.redis_server import free_port

CARD = Gpu(0, "L4", 24 * GIB, 0, {})


@pytest.fixture
def llama_8b(tmp_path):
    config = {
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "hidden_size": 4096,
    }
    config |= {"max_position_embeddings": 131072, "torch_dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with (tmp_path / "model.safetensors").open("wb") as sparse:
        sparse.truncate(15 * GIB)
    return lambda **arguments: EngineSettings(name="m", vllm={"model": str(tmp_path), **arguments})


def write_config(tmp_path, host, **args):
    application = {"import_path": "serve.app:build", "args": args}
    (file := tmp_path / "config.yaml").write_text(
        yaml.safe_dump({"http_options": {"host": host}, "applications": [application]})
    )
    return file


def test_every_failure_is_listed_with_a_remedy(run, tmp_path):
    nobody = f"127.0.0.1:{free_port()}"
    config = write_config(
        tmp_path,
        "0.0.0.0",
        models=[{"name": "m", "upstreams": [f"http://me:hunter2@{nobody}/v1"]}],
        redis={"url": f"redis://:hunter2@{nobody}"},
        auth={"admin_key_env": "UNSET_KEY"},
        prompts={"folder": "absent"},
    )
    result = run("check", config, "--json")
    failed = [check for check in json.loads(result.stdout)["checks"] if check["level"] == "failed"]
    assert [check["subject"] for check in failed if check["remedy"]] == [
        "keys",
        "redis",
        "prompts",
        "model m",
    ]
    assert (result.exit_code, result.stderr) == (1, "Error: 4 checks failed\n")
    assert "hunter2" not in result.stdout


def test_an_open_server_must_keep_to_loopback(run, tmp_path):
    config = write_config(tmp_path, "0.0.0.0", models=[{"name": "m", "vllm": {"model": "m"}}])
    assert run("check", config).stdout.startswith("failed   config: without `auth`")


@pytest.mark.parametrize(
    ("policy", "level"), [("volatile-lru", "ok"), ("noeviction", "warning"), ("allkeys-lru", "failed")]
)
def test_eviction_policy(redis_server, policy, level):
    redis_server.client.config_set("maxmemory", "100mb", "maxmemory-policy", policy)
    assert [verdict.level for verdict in check_redis(RedisSettings(url=redis_server.url))] == ["ok", level]


def test_redis_version():
    assert next(judge_server({"redis_version": "6.2.14"})).level == "failed"
    assert [verdict.level for verdict in check_redis(RedisSettings())] == ["ok"]


@pytest.mark.parametrize(
    ("arguments", "level", "words"),
    [
        ({}, "failed", "one request may have 131,072"),
        ({"max_model_len": "32K"}, "ok", "for 49,807 tokens"),
        ({"max_model_len": 90_000, "kv_cache_dtype": "fp8"}, "ok", "for 99,614 tokens"),
        ({"gpu_memory_utilization": 0.5}, "failed", "leave no room"),
        ({"tensor_parallel_size": 2}, "ok", "15.0 GiB of weights"),
    ],
)
def test_gpu_fit(llama_8b, arguments, level, words):
    model = llama_8b(**arguments)
    verdict = judge_gpu_fit(model, read_footprint(model.vllm), [CARD, CARD])
    assert verdict.level == level
    assert words in verdict.detail


def test_cpu_fit(llama_8b):
    model = llama_8b(max_model_len=4096)
    levels = [judge_cpu_fit(model, read_footprint(model.vllm), free * GIB)[0].level for free in (16, 64)]
    assert levels == ["failed", "ok"]


@pytest.mark.parametrize(("share", "level"), [(0.45, "ok"), (0.6, "failed")])
def test_a_replica_cannot_straddle_two_cards(share, level):
    model = {"name": "m", "replicas": 3, "vllm": {"model": "m", "gpu_memory_utilization": share}}
    assert judge_cards(read_settings({"models": [model]}), [CARD, CARD]).level == level
