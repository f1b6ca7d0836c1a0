"""The served models as one process sees them: their replicas, their identities, and what its peers route."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ray.serve.handle import DeploymentHandle
from redis.exceptions import RedisError

from cache.keys import digest_of
from cache.link import RedisLink, RedisUnavailable
from engine.pool import Pool
from engine.upstreams import Upstreams
from serve.api.errors import ApiError
from serve.deployments.engine import EngineReplicas
from serve.settings import AppSettings, ModelSettings

REFRESH_INTERVAL_S = 1.0
NEWS_INTERVAL_S = 0.02
LOAD_FORGOTTEN_AFTER_S = 3.0
IDENTITY_KEPT_S = 30 * 86400


class Models:
    def __init__(
        self,
        settings: AppSettings,
        engines: Mapping[str, DeploymentHandle[Any]],
        link: RedisLink,
        own_id: str,
    ) -> None:
        self.settings: dict[str, ModelSettings] = {model.name: model for model in settings.models}
        self.pools = {
            name: Pool(model, EngineReplicas(engines[name]) if model.vllm else Upstreams(model), own_id)
            for name, model in self.settings.items()
        }
        self.started: set[str] = set()
        self.on_new_replica: Callable[[str, str], None] = lambda model, replica: None
        self._link = link
        self._own_id = own_id
        self._remembered_identities: dict[str, str] = {}
        self._loads: dict[str, dict[bytes, tuple[int, float]]] = {name: {} for name in self.pools}

    def named(self, name: object) -> ModelSettings:
        if not isinstance(name, str):
            raise ApiError(400, "`model` is required, as a string.", param="model")
        if name not in self.settings:
            message = f"The model `{name[:200]}` does not exist. Served: {', '.join(self.settings)}."
            raise ApiError(404, message, code="model_not_found", param="model")
        return self.settings[name]

    def identity(self, name: str) -> str:
        """Empty until a replica has been seen. Answers are stored only under the identity that made them."""
        return self.pools[name].backend.identity or self._remembered_identities.get(name, "")

    def num_in_flight_elsewhere(self, name: str) -> int:
        heard_after = time.monotonic() - LOAD_FORGOTTEN_AFTER_S
        self._loads[name] = {peer: load for peer, load in self._loads[name].items() if load[1] > heard_after}
        return sum(count for count, _ in self._loads[name].values())

    async def watch(self) -> None:
        try:
            await asyncio.gather(
                *map(self._watch_replicas, self.pools), self._tell_peers(), self._hear_peers()
            )
        finally:
            await asyncio.gather(*(pool.backend.close() for pool in self.pools.values()))

    async def _watch_replicas(self, name: str) -> None:
        pool, known = self.pools[name], set[str]()
        while True:
            await pool.backend.refresh()
            replicas = set(pool.backend.replicas())
            for replica in known - replicas:
                pool.router.forget(replica)
            for replica in replicas - known:
                self.on_new_replica(name, replica)
            known = replicas
            if pool.backend.identity and len(replicas) >= pool.settings.min_replicas:
                self.started.add(name)
            with suppress(RedisUnavailable):
                await self._remember_identity(name)
                if pool.num_in_flight:
                    await self._publish("load", name, f"{self._own_id} {pool.num_in_flight}")
            await asyncio.sleep(REFRESH_INTERVAL_S)

    async def _remember_identity(self, name: str) -> None:
        """So that a gateway that starts while the engine is down can still serve its hits."""
        model, identity = self.settings[name], self.pools[name].backend.identity
        source = model.model_dump_json(include={"name", "vllm", "upstreams", "upstream_model", "revision"})
        key = f"{self._link.prefix}identity:{digest_of(source)}"
        if identity and identity != self._remembered_identities.get(name):
            await self._link.call("SET", key, identity, "EX", IDENTITY_KEPT_S)
            self._remembered_identities[name] = identity
        elif not identity and (stored := await self._link.call("GET", key)):
            self._remembered_identities[name] = stored.decode()

    async def _tell_peers(self) -> None:
        while True:
            await asyncio.sleep(NEWS_INTERVAL_S)
            for name, pool in self.pools.items():
                if news := pool.router.drain_news():
                    with suppress(RedisUnavailable):
                        await self._publish("routing", name, news)

    async def _publish(self, topic: str, name: str, message: bytes | str) -> None:
        await self._link.call("PUBLISH", f"{self._link.prefix}{topic}:{name}", message, deadline_s=0.2)

    async def _hear_peers(self) -> None:
        channels = {
            f"{self._link.prefix}{topic}:{name}".encode(): (topic, name)
            for topic in ("routing", "load")
            for name in self.pools
        }
        while True:
            with suppress(RedisError, OSError):
                async with self._link.client().pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(*channels)
                    async for message in subscription.listen():
                        self._hear(*channels[message["channel"]], message["data"])
            await asyncio.sleep(REFRESH_INTERVAL_S)

    def _hear(self, topic: str, name: str, message: bytes) -> None:
        if topic == "routing":
            self.pools[name].router.hear(message)
            return
        peer, count = message.split()
        if peer != self._own_id.encode():
            self._loads[name][peer] = (int(count), time.monotonic())
