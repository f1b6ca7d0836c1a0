"""Ways to share work between requests, and to keep it off the event loop."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar, TypeVarTuple

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Worker:
    """One thread, for things that are not thread-safe. A call cancelled before its turn never runs."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, f"warmfront-{name}")

    async def run(self, function: Callable[[*Arguments], Result], *args: *Arguments) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *args)

    async def close(self) -> None:
        await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)


class Batcher(Generic[Item, Result]):
    """Whatever arrives while one batch runs makes up the next, so a lone item never waits."""

    def __init__(self, process: Callable[[list[Item]], Awaitable[Sequence[Result]]], max_size: int) -> None:
        self._process, self._max_size = process, max_size
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Result:
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        try:
            return await result
        except asyncio.CancelledError:
            self._waiting = deque(pair for pair in self._waiting if pair[1] is not result)
            raise

    async def close(self) -> None:
        while self._waiting:
            self._waiting.popleft()[1].cancel()
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _drain(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._max_size))]
            try:
                values = await self._process([item for item, _ in batch])
                for (_, result), value in zip(batch, values, strict=True):
                    if not result.done():
                        result.set_result(value)
            except Exception as error:
                for _, result in batch:
                    if not result.done():
                        result.set_exception(error)
            finally:
                for _, result in batch:
                    result.cancel()
