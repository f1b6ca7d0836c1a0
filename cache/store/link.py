"""The connection to Redis: calls are batched, have a deadline, and fail fast while Redis is away."""

import asyncio
import contextvars
import hashlib
import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    MasterDownError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisError,
    ResponseError,
)

from cache.settings import RedisSettings
from cache.store.addresses import node_options, node_url
from cache.store.adoption import adopt
from cache.store.disk_copy import DiskCopy
from cache.store.refusals import Problems, describe
from cache.store.sentinels import LEASE_S, NO_MAJORITY, Primary, SentinelWatch

logger = logging.getLogger("warmfront.redis")

Argument = str | bytes | int | float
BACKGROUND_DEADLINE_S = 5.0
RECONNECT_INTERVAL_S = 0.2
# Once a reply is this late, further calls fail at once instead of queueing behind it.
STALL_S = 0.5


class RedisUnavailable(Exception):
    """Redis was slow, absent or refused the call. A write may still take effect later."""


@dataclass(frozen=True)
class Script:
    source: str
    sha: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sha", hashlib.sha1(self.source.encode()).hexdigest())


class RedisLink:
    """One pipelined connection. Calls made in the same turn of the event loop share a write."""

    def __init__(self, settings: RedisSettings, storage_folder: Path | None = None) -> None:
        self.settings = settings
        self.prefix = settings.prefix
        self.problems = Problems()
        self.copy = DiskCopy(storage_folder or settings.storage_folder, self.problems)
        self.num_connections = 0
        self.may_read_info = True
        self._options = node_options(settings) | {"retry": Retry(NoBackoff(), 0), "socket_timeout": None}
        self._sentinels = SentinelWatch(settings, self.problems) if settings.sentinels else None
        self._primary: Primary | None = None
        if not self._sentinels:
            self.new_connection()  # A bad address fails here, and not in the background.
        self._connection: AbstractConnection | None = None
        self._server_key = ""
        self._unsent: list[bytes] = []
        self._waiting: deque[tuple[asyncio.Future[Any], float, str]] = deque()
        self._has_unsent = asyncio.Event()
        self._first_attempt_ended = asyncio.Event()
        self._lost = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._is_closed = False
        self._failure = "not connected yet"

    @property
    def healthy(self) -> bool:
        stalled = bool(self._waiting) and time.monotonic() - self._waiting[0][1] > STALL_S
        return self._connection is not None and not stalled and self._is_primary()

    @property
    def failure(self) -> str:
        """Why it is not healthy."""
        if self._connection is None:
            return self._failure
        return "Redis is not answering" if self._is_primary() else f"Redis is not used: {NO_MAJORITY}"

    @property
    def warnings(self) -> list[str]:
        """Standing problems, each with its remedy."""
        return self.problems.standing()

    async def require_sole_primary(self) -> None:
        """After a write that must hold on every gateway, and before it is confirmed."""
        try:
            async with asyncio.timeout(2 * LEASE_S):
                if self._sentinels:
                    await self._sentinels.until_undisputed()
        except TimeoutError:
            raise RedisUnavailable(f"The change may not hold everywhere: {NO_MAJORITY}") from None

    def new_connection(self) -> AbstractConnection:
        """To the link's server, not yet opened. Drop it when the link's own is lost."""
        url = node_url(self.settings, self._primary.address if self._primary else None)
        return ConnectionPool.from_url(url, **self._options).make_connection()  # type: ignore[no-untyped-call, no-any-return]

    async def until_lost(self) -> None:
        if self._connection is not None:
            await self._lost.wait()

    async def call(self, *command: Argument, deadline_s: float = BACKGROUND_DEADLINE_S) -> Any:
        """The raw reply. Only a call with a generous deadline waits behind a stalled one."""
        if not self._first_attempt_ended.is_set():
            await self._start(deadline_s)
        if self._connection is None or (deadline_s < STALL_S and not self.healthy):
            raise RedisUnavailable(self.failure)
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        self._unsent.append(hiredis.pack_command(command))  # type: ignore[arg-type]
        self._waiting.append((reply, time.monotonic(), _operation(command)))
        self._has_unsent.set()
        timer = loop.call_later(deadline_s, _expire, reply)
        try:
            return await reply
        finally:
            timer.cancel()

    async def run(self, script: Script, *args: Argument, deadline_s: float = BACKGROUND_DEADLINE_S) -> Any:
        """Run a script, whose first argument is the key prefix. Its one key holds the names of the server."""
        if not self._first_attempt_ended.is_set():
            await self._start(deadline_s)
        args = (self.prefix, *args)
        try:
            return await self.call("EVALSHA", script.sha, 1, self._server_key, *args, deadline_s=deadline_s)
        except RedisUnavailable as error:
            if not isinstance(error.__cause__, NoScriptError):
                raise
        return await self.call("EVAL", script.source, 1, self._server_key, *args, deadline_s=deadline_s)

    async def close(self) -> None:
        self._is_closed = True  # A task group that is failing at this moment would swallow the cancellation.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _is_primary(self) -> bool:
        return not (self._sentinels and self._primary) or self._sentinels.vouches_for(self._primary)

    async def _start(self, deadline_s: float) -> None:
        if self._is_closed:
            raise RedisUnavailable(self.failure)
        if not self._tasks:
            jobs = [self._stay_connected(), *([self._sentinels.run()] if self._sentinels else [])]
            self._tasks = [asyncio.create_task(job, context=contextvars.Context()) for job in jobs]
        with suppress(TimeoutError):
            async with asyncio.timeout(max(deadline_s, STALL_S)):
                await self._first_attempt_ended.wait()
                return
        raise RedisUnavailable(self.failure)

    async def _stay_connected(self) -> None:
        while not self._is_closed:
            try:
                await self._serve()
            except* (RedisError, OSError) as errors:
                self._note_failure(errors.exceptions[0])
            finally:
                self._connection = None
                self._unsent.clear()
                while self._waiting:
                    _fail(self._waiting.popleft()[0], self._failure)
                self._first_attempt_ended.set()
                self._lost.set()
            await asyncio.sleep(RECONNECT_INTERVAL_S)

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, ResponseError | AuthenticationError) and not is_lost_link(error):
            self._failure = describe("the connection", error, self.prefix)
            self.problems.failed("connect", self._failure)
            return
        self._failure = f"Redis is unreachable: {str(error) or 'it stopped answering'}"
        if self._connection or not self._first_attempt_ended.is_set():
            logger.warning("%s; serving without the cache", self._failure)

    async def _serve(self) -> None:
        if self._sentinels:
            try:
                async with asyncio.timeout(2 * LEASE_S):
                    self._primary = await self._sentinels.primary()
            except TimeoutError:
                raise ConnectionError(NO_MAJORITY) from None
        connection = self.new_connection()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._leave_when_replaced())
                await self._open(connection)
                tasks.create_task(self._write(connection))
                tasks.create_task(self._read(connection))
                tasks.create_task(self._give_up_when_silent())
        finally:
            await connection.disconnect(nowait=True)

    async def _open(self, connection: AbstractConnection) -> None:
        async with asyncio.timeout(BACKGROUND_DEADLINE_S):
            await connection.connect()  # type: ignore[no-untyped-call]
            epoch = self._primary.epoch if self._primary else 0
            names = await adopt(connection, self.settings, epoch, self.copy)
        self._server_key = self.prefix + names.witness + names.run_id + names.copy
        self.num_connections += 1
        self.may_read_info = bool(names.run_id)
        self.problems.passed("connect")
        self._connection, self._lost = connection, asyncio.Event()
        self._first_attempt_ended.set()

    async def _write(self, connection: AbstractConnection) -> None:
        # redis-py would reconnect by itself, skipping the check of the server.
        while await self._has_unsent.wait() and connection.is_connected:
            self._has_unsent.clear()
            batch, self._unsent = self._unsent, []
            await connection.send_packed_command(b"".join(batch), check_health=False)

    async def _read(self, connection: AbstractConnection) -> None:
        while True:
            try:
                result = await connection.read_response()
            except ResponseError as error:
                if is_lost_link(error):
                    raise
                self._refused(error)
                continue
            if self._sentinels and self._primary and not self._is_primary():
                await self._sentinels.until_vouched_for(self._primary)
            reply, _, operation = self._waiting.popleft()
            self.problems.passed(operation)
            if not reply.done():
                reply.set_result(result)

    def _refused(self, error: ResponseError) -> None:
        reply, _, operation = self._waiting.popleft()
        message = describe(operation if operation.isupper() else "a script", error, self.prefix)
        if not isinstance(error, NoScriptError) and "already in progress" not in str(error):
            # With INFO, the status has the memory figures and the eviction policy instead.
            is_explained = isinstance(error, OutOfMemoryError) and self.may_read_info
            self.problems.failed(operation, message, is_shown=not is_explained)
        _fail(reply, message, error)

    async def _leave_when_replaced(self) -> None:
        if self._sentinels and self._primary:
            await self._sentinels.until_replaced(self._primary)
            raise ConnectionError("the sentinels have named another primary")

    async def _give_up_when_silent(self) -> None:
        while not self._waiting or time.monotonic() - self._waiting[0][1] < 2 * BACKGROUND_DEADLINE_S:  # noqa: ASYNC110
            await asyncio.sleep(1)
        raise TimeoutError("it stopped answering")


def is_lost_link(error: Exception) -> bool:
    """Demoted by a failover: the address may now lead elsewhere. (redis-py raises LOADING as a ConnectionError.)"""
    return isinstance(error, ReadOnlyError | MasterDownError) or str(error).startswith("UNBLOCKED")


def _operation(command: tuple[Argument, ...]) -> str:
    """A command's name, or a script's digest."""
    if command[0] == "EVAL":
        return Script(str(command[1])).sha
    return str(command[1] if command[0] == "EVALSHA" else command[0])


def _expire(reply: asyncio.Future[Any]) -> None:
    # A moment's grace lets a reply that arrived while this process was busy be read first.
    reply.get_loop().call_later(0.002, _fail, reply, "Redis did not answer in time")


def _fail(reply: asyncio.Future[Any], message: str, cause: Exception | None = None) -> None:
    if not reply.done():
        error = RedisUnavailable(message)
        error.__cause__ = cause
        reply.set_exception(error)
