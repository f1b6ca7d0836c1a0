"""The floor: a Serve deployment that reads one value from Redis and returns it.

It is a raw ASGI ingress, as the gateway is, and builds no log record either. It reads with redis-py.
"""

import sys
from collections.abc import Mapping
from typing import Any

import ray
import redis.asyncio
from ray import serve
from ray.serve.scripts import cli
from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send


class Floor:
    def __init__(self, redis_url: str, key: str) -> None:
        self._redis = redis.asyncio.Redis.from_url(redis_url)
        self._key = key

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await Starlette()(scope, receive, send)
            while (await receive()).get("more_body"):
                pass
            body = await self._redis.get(self._key) or b""
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": 200 if body else 500, "headers": headers})
            return await send({"type": "http.response.body", "body": body})

        return answer


def build(args: Mapping[str, str]) -> Any:
    deployment: Any = serve.deployment(
        serve.ingress()(Floor),
        name="floor",
        max_ongoing_requests=2048,
        ray_actor_options={"num_cpus": 0},
        logging_config={"enable_access_log": False, "log_level": "WARNING"},
    )
    return deployment.bind(args["redis_url"], args["key"])


if __name__ == "__main__":
    # `serve run` would start Ray's dashboard too, whose idle work `warmfront up` does not have.
    ray.init(address="local", include_dashboard=False)
    cli(["run", sys.argv[1]])
