"""Lets calls that wait together share one piece of work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence


class Batcher[T, R]:
    """Hands `work` all the items that are waiting, with up to `most` batches under way. No timer delays it.

    `work` returns one result for each item. An item whose caller has given up is left out.
    """

    def __init__(self, work: Callable[[list[T]], Awaitable[Sequence[R]]], most: int = 1) -> None:
        self._work, self._most = work, most
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._running: set[asyncio.Task[None] | None] = set()

    def submit(self, item: T) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        result: asyncio.Future[R] = loop.create_future()
        self._waiting.append((item, result))
        if len(self._running) < self._most:
            self._running.add(loop.create_task(self._drain()))
        return result

    async def _drain(self) -> None:
        while batch := [entry for entry in self._waiting if not entry[1].done()]:
            self._waiting = []
            try:
                results = await self._work([item for item, _ in batch])
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            await asyncio.sleep(0)  # so that those just served can join the next batch
        self._waiting = []
        self._running.remove(asyncio.current_task())


def shared[R](work: Callable[[], Awaitable[R]]) -> Callable[[], Awaitable[R]]:
    """`work`, one run at a time. Each caller gets the result of a run that began after it asked."""

    async def for_all(callers: list[None]) -> list[R]:
        return [await work()] * len(callers)

    batcher = Batcher(for_all)
    return lambda: batcher.submit(None)
