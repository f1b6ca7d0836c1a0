"""Work that no request waits for."""

import asyncio
import contextvars
import logging
from collections.abc import Coroutine
from typing import Any

from cache.link import RedisUnavailable

logger = logging.getLogger("warmfront")


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def run(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Losing Redis ends the work quietly; any other failure is logged."""
        # In a context of its own, or Serve would cancel its calls along with the request that started it.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and not isinstance(error := task.exception(), RedisUnavailable | None):
            logger.error("Background work failed", exc_info=error)
