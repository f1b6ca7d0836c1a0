"""Keeps a request's headers from Serve, which would decode each of them twice and obey some."""

import random
from collections.abc import Awaitable

from ray.serve._private import http_util
from ray.serve._private.constants import SERVE_HTTP_REQUEST_DISCONNECT_DISABLED_HEADER
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engine.wire import ROUTES
from serve.gateway.bursts import Bursts

_REQUEST_ID = b"x-request-id"
_SET_ASIDE = "warmfront.headers"
# On these routes the gateway notices by itself that a caller has left, which costs a hit far less.
# On an upload, Serve's watching would read the whole file ahead into memory.
_UNWATCHED_ROUTES = ROUTES | {"/v1/files"}
_NO_WATCHING = (SERVE_HTTP_REQUEST_DISCONNECT_DISABLED_HEADER.encode(), b"?1")


def keep_headers_from_serve() -> None:
    """Call it in the replica's constructor: Serve starts the replica's HTTP server after that."""
    http_util.RequestIdMiddleware = _before_serve  # type: ignore[misc, assignment]


def with_headers_back(app: ASGIApp) -> ASGIApp:
    """Behind Serve's Python proxy, none were set aside."""

    async def after_serve(scope: Scope, receive: Receive, send: Send) -> None:
        if _SET_ASIDE in scope:
            scope["headers"] = scope.pop(_SET_ASIDE)
        await app(scope, receive, send)

    return after_serve


def _before_serve(app: ASGIApp) -> ASGIApp:
    """In place of Serve's middleware for request ids. It too echoes the id as it came, or makes one."""

    def set_headers_aside(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        headers, request_id, is_ascii = list(scope["headers"]), None, True
        for name, value in headers:
            is_ascii = is_ascii and value.isascii()
            if name == _REQUEST_ID and request_id is None:
                request_id = value
        if not is_ascii:  # HTTP allows any byte in a value.
            headers = [(name, _as_utf8(value)) for name, value in headers]
        if request_id is None:
            headers.append((_REQUEST_ID, request_id := b"%032x" % random.getrandbits(128)))
        scope[_SET_ASIDE], scope["headers"] = headers, [(_REQUEST_ID, _as_utf8(request_id))]
        if scope["path"] in _UNWATCHED_ROUTES:
            scope["headers"].append(_NO_WATCHING)

        def send_with_id(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (_REQUEST_ID, request_id)]
            return send(message)

        return app(scope, receive, send_with_id)

    return Bursts(set_headers_aside)


def _as_utf8(value: bytes) -> bytes:
    try:
        value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1").encode()
    return value
