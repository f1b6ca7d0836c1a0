"""Sending a batch's requests, a few at a time, and backing off when the server says so."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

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


@dataclass
class _Turn:
    task: Task
    not_before: float = 0


class Sender:
    def __init__(self, url: str, concurrency: int, patience_s: float, on_result: OnResult) -> None:
        self._url, self._concurrency, self._patience_s = url, concurrency, patience_s
        self._on_result = on_result
        self._resume_at = 0.0
        self._num_pauses = 0
        self._failing_since: float | None = None

    async def send(self, tasks: Sequence[Task]) -> None:
        options = client_options(self._url, API_KEY, ANSWER_TIMEOUT_S)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=self._concurrency)
        async with httpx.AsyncClient(**options, limits=limits) as http:
            try:
                await http.get("/health", timeout=30)
            except httpx.HTTPError as error:
                raise NoServer(self._url, error) from None
            waiting = deque(map(_Turn, tasks))
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(self._concurrency):
                        workers.create_task(self._work(http, waiting))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _work(self, http: httpx.AsyncClient, waiting: deque[_Turn]) -> None:
        while waiting:
            turn = waiting.popleft()
            reply = await self._post(http, turn)
            if not self._will_retry(turn, reply):
                self._on_result(turn.task, *_outcome(reply))
            elif _is_overload(reply):
                waiting.appendleft(turn)  # It keeps its place among the prompts that start alike.
            else:
                waiting.append(turn)  # The fault may be this request's own, and must not hold up the rest.

    async def _post(self, http: httpx.AsyncClient, turn: _Turn) -> httpx.Response | httpx.HTTPError:
        # Another refusal may lengthen the pause meanwhile.
        while (wait_s := max(self._resume_at, turn.not_before) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(wait_s)
        try:
            reply = await http.post(turn.task.path, content=orjson.dumps(turn.task.body))
        except httpx.HTTPError as error:
            return error
        if reply.status_code in (401, 403):
            raise refusal(reply, API_KEY)
        return reply

    def _will_retry(self, turn: _Turn, reply: httpx.Response | httpx.HTTPError) -> bool:
        """If so, it also sets the pause: for all, unless this is a lone failure among answers."""
        if isinstance(reply, httpx.Response) and reply.status_code not in RETRIED_STATUSES:
            self._failing_since, self._num_pauses = None, 0
            return False
        now, is_lone = time.monotonic(), self._failing_since is None and not _is_overload(reply)
        self._failing_since = self._failing_since or now
        if now - self._failing_since >= self._patience_s:
            return False
        retry_after = reply.headers.get("retry-after", "") if isinstance(reply, httpx.Response) else ""
        turn.not_before = now + pause_s(retry_after, self._num_pauses, time.time())
        if not is_lone:
            self._num_pauses += now >= self._resume_at
            self._resume_at = max(self._resume_at, turn.not_before)
        return True


def _is_overload(reply: httpx.Response | httpx.HTTPError) -> bool:
    return isinstance(reply, httpx.Response) and (reply.status_code == 429 or "overloaded" in reply.text)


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
