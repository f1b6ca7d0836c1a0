"""The ingress deployment."""

import gc
import ipaddress
import sys
from collections.abc import Mapping
from typing import Any

import ray
from ray import serve
from ray.serve.context import _get_global_client
from starlette.types import ASGIApp

from engine.prompts import PromptDraft
from serve.deployments.serve_headers import keep_headers_from_serve, with_headers_back
from serve.gateway.request_log import log_through_serve
from serve.gateway.wiring import GatewayProcess, Handle
from serve.monitoring.exposition import Source
from serve.settings import AppSettings, ConfigError

# While a thread works on a heavy body, the event loop waits this long after each system call. Python's is 5 ms.
SWITCH_INTERVAL_S = 0.0002
# At Python's 700, every few requests in progress would be searched for cycles.
NEW_OBJECTS_PER_COLLECTION = 10_000


def check_exposure(settings: AppSettings, host: str | None) -> None:
    try:
        is_loopback = host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        is_loopback = False
    if settings.auth is None and not is_loopback:
        raise ConfigError(f"without `auth`, http_options.host must be 127.0.0.1, not {host}")


class GatewayReplica:
    async def __init__(  # type: ignore[misc]
        self,
        settings: AppSettings,
        prompts: Mapping[str, PromptDraft],
        engines: Mapping[str, Handle],
        semantic: Handle | None,
        private_redis: Handle | None,  # never called: being an argument makes it part of the application
        prompts_read_at: float | None = None,
    ) -> None:
        log_through_serve()
        keep_headers_from_serve()
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
        client = _get_global_client()
        check_exposure(settings, client.http_config.host if client else None)
        context = serve.get_replica_context()
        gateways = serve.get_deployment_handle(context.deployment, context.app_name)
        self._process = GatewayProcess(settings, context.replica_id.unique_id, engines, semantic, gateways)
        node_address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        await self._process.start(node_address if settings.auth else "127.0.0.1", prompts, prompts_read_at)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return with_headers_back(self._process.app)

    async def waiting_for(self) -> list[str]:
        return self._process.health.waiting_for()

    async def own_metrics(self) -> Source:
        return await self._process.health.own_metrics()

    async def __del__(self) -> None:
        if hasattr(self, "_process"):
            await self._process.close()


Gateway: Any = serve.ingress()(GatewayReplica)
