"""Sending a batch's requests, a few at a time, and backing off when the server says so."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count

import httpx
import orjson

from serve.api.dialects import Json
from serve.cli.batch.plan import Task
from serve.cli.client import API_KEY, NoServer, client_options, message_of, refusal

ANSWER_TIMEOUT_S = 3600  # At the lowest priority, a request may wait long behind live traffic.
RETRIED_STATUSES = (429, 502, 503)
MIN_PAUSE_S, MAX_BACKOFF_S = 0.1, 30

# A task, the server's response if there was one, and the error if it failed.
OnResult = Callable[[Task, Json | None, Json | None], None]


def pause_s(retry_after: str, num_failures: int, now_s: float) -> float:
    """Retry-After is seconds or a date. Without it, each pause is twice the last."""
    if retry_after.isdecimal():
        return max(MIN_PAUSE_S, float(retry_after))
    with suppress(ValueError):
        return max(MIN_PAUSE_S, parsedate_to_datetime(retry_after).timestamp() - now_s)
    return min(MAX_BACKOFF_S, 0.5 * 2.0 ** min(num_failures, 10))


class Sender:
    def __init__(self, url: str, concurrency: int, patience_s: float, on_result: OnResult) -> None:
        self._url, self._concurrency, self._patience_s = url, concurrency, patience_s
        self._on_result = on_result
        self._resume_at = 0.0
        self._failing_since: float | None = None

    async def send(self, tasks: Sequence[Task]) -> None:
        options = client_options(self._url, API_KEY, ANSWER_TIMEOUT_S)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=self._concurrency)
        async with httpx.AsyncClient(**options, limits=limits) as http:
            try:
                await http.get("/health", timeout=30)
            except httpx.HTTPError as error:
                raise NoServer(self._url, error) from None
            waiting = iter(tasks)
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(self._concurrency):
                        workers.create_task(self._work(http, waiting))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _work(self, http: httpx.AsyncClient, waiting: Iterator[Task]) -> None:
        for task in waiting:
            self._on_result(task, *_outcome(await self._insist(http, task)))

    async def _insist(self, http: httpx.AsyncClient, task: Task) -> httpx.Response | httpx.HTTPError:
        for num_failures in count():
            # One refusal pauses every worker, and another may lengthen the pause meanwhile.
            while (wait_s := self._resume_at - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(wait_s)
            reply: httpx.Response | httpx.HTTPError
            try:
                reply = await http.post(task.path, content=orjson.dumps(task.body))
            except httpx.HTTPError as error:
                reply, retry_after = error, ""
            else:
                if reply.status_code in (401, 403):
                    raise refusal(reply, API_KEY)
                if reply.status_code not in RETRIED_STATUSES:
                    self._failing_since = None
                    break
                retry_after = reply.headers.get("retry-after", "")
            now = time.monotonic()
            self._failing_since = self._failing_since or now
            if now - self._failing_since >= self._patience_s:
                break
            self._resume_at = max(self._resume_at, now + pause_s(retry_after, num_failures, time.time()))
        return reply


def _outcome(reply: httpx.Response | httpx.HTTPError) -> tuple[Json | None, Json | None]:
    if isinstance(reply, httpx.HTTPError):
        return None, {"code": "connection_error", "message": str(reply) or type(reply).__name__}
    try:
        body = orjson.loads(reply.content)
    except orjson.JSONDecodeError:
        body = None
    request_id = reply.headers.get("x-request-id", "")
    response = {"status_code": reply.status_code, "request_id": request_id, "body": body}
    if reply.is_success and body is not None:
        return response, None
    return response, {"code": f"http_{reply.status_code}", "message": message_of(reply)}
