"""Lets a burst of one caller's requests begin in turns, so that others' get in between."""

import asyncio
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Receive, Scope, Send

OPEN_WITHOUT_TURNS, BEGUN_PER_TURN = 40, 4
# A turn ends after so many rounds of the loop in which nothing arrived. An idle round takes microseconds.
QUIET_ROUNDS, MAX_ROUNDS = 4, 128


@dataclass(slots=True)
class _Caller:
    num_open: int = 0
    turn: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BEGUN_PER_TURN))


class Bursts:
    """It stands before Serve's own work on a request, where a caller is known only by the key that it sends."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._callers: dict[tuple[bytes | None, ...], _Caller] = {}
        self._num_arrived = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        key = headers.get(b"authorization"), headers.get(b"x-api-key")
        caller = self._callers.get(key) or self._callers.setdefault(key, _Caller())
        caller.num_open += 1
        self._num_arrived += 1
        try:
            if caller.num_open > OPEN_WITHOUT_TURNS and scope.get("method") == "POST":  # Not a health check.
                async with caller.turn:
                    await self._let_others_arrive()
            await self._app(scope, receive, send)
        finally:
            caller.num_open -= 1
            if not caller.num_open:
                del self._callers[key]

    async def _let_others_arrive(self) -> None:
        """The loop accepts one connection at a time, and another caller's may be the last of hundreds."""
        for _ in range(MAX_ROUNDS // QUIET_ROUNDS):
            num_before = self._num_arrived
            for _ in range(QUIET_ROUNDS):
                await asyncio.sleep(0)
            if self._num_arrived == num_before:
                return
