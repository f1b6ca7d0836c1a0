"""Checks of the Redis that a config names, or of the program for a private one."""

import re
import subprocess
from collections.abc import Iterator
from typing import Any, cast

from redis import Redis, RedisError

from cache.settings import RedisSettings
from serve.cli.checks.verdict import Verdict
from serve.cli.output import size
from serve.settings import ConfigError

MIN_MAJOR_VERSION = 7
TIMEOUT_S = 3


def check_redis(settings: RedisSettings) -> Iterator[Verdict]:
    if settings.is_private:
        yield _check_program()
        return
    try:
        timeouts = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S}
        with Redis.from_url(settings.address(), retry=None, **timeouts) as client:
            info = cast(dict[str, Any], client.info())
    except (RedisError, ValueError, TypeError) as error:
        remedy = "Start it or correct its address, or leave out `redis` for a private one."
        yield Verdict("redis", "failed", str(error), remedy)
        return
    yield from judge_server(info)


def judge_server(info: dict[str, Any]) -> Iterator[Verdict]:
    yield _judge_version(str(info["redis_version"]), "answers")
    if info.get("cluster_enabled") or info.get("role") != "master":
        detail = "it is a cluster" if info.get("cluster_enabled") else "it is a read-only replica"
        yield Verdict("redis", "failed", detail, "Name the primary of a Redis that is not in cluster mode.")
    policy, max_bytes = info.get("maxmemory_policy", "unknown"), info.get("maxmemory")
    remedy = "Set `maxmemory-policy volatile-lru` in redis.conf."
    if policy.startswith("allkeys-"):
        yield Verdict("redis", "failed", f"{policy} can evict prompts and approved answers", remedy)
    elif not policy.startswith("volatile-"):
        yield Verdict("redis", "warning", f"with the policy {policy}, caching stops when it is full", remedy)
    elif max_bytes:
        yield Verdict("redis", "ok", f"{size(info['used_memory'])} of {size(max_bytes)} used, with {policy}")
    if not max_bytes:
        yield Verdict("redis", "warning", "its memory has no limit", "Set `maxmemory` in redis.conf.")


def _check_program() -> Verdict:
    from serve.deployments.private_redis import find_redis_server

    try:
        program = find_redis_server()
    except ConfigError as error:
        detail, _, remedy = str(error).partition(". ")
        return Verdict("redis", "failed", detail, remedy)
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    version = re.search(r"v=(\d[\d.]*)", banner)
    if version is None:
        return Verdict("redis", "failed", f"{program} does not run", "Install it again, or set redis.url.")
    return _judge_version(version[1], "will be started privately")


def _judge_version(version: str, state: str) -> Verdict:
    if int(version.partition(".")[0]) < MIN_MAJOR_VERSION:
        return Verdict(
            "redis", "failed", f"version {version} is too old", f"Use {MIN_MAJOR_VERSION} or later."
        )
    return Verdict("redis", "ok", f"version {version} {state}")
