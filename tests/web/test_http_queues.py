"""Calls that share their work."""

import asyncio

import pytest

from engine.runtime.batcher import Batcher
from engine.web.http.capacity import Capacity
from engine.web.http.problems import Problem


def test_waiting_calls_share_a_batch_and_those_that_gave_up_are_left_out():
    async def scenario():
        batches, started, release = [], asyncio.Event(), asyncio.Event()

        async def work(items):
            batches.append(items)
            started.set()
            await release.wait()
            if "bad" in items:
                raise TimeoutError
            return [item.upper() for item in items]

        batcher = Batcher(work)
        first = batcher.submit("bad")
        await started.wait()
        a, gone, b = map(batcher.submit, ["a", "gone", "b"])
        gone.cancel()
        release.set()
        with pytest.raises(TimeoutError):
            await first
        assert [await a, await b, await batcher.submit("c")] == ["A", "B", "C"]
        assert batches == [["bad"], ["a", "b"], ["c"]]

    asyncio.run(scenario())


def test_a_refused_call_keeps_no_room():
    room = Capacity("here", calls=1)
    for _ in range(3):
        with room.taken(20_000_000) as take_more:
            with pytest.raises(Problem, match="too many calls are here"), room.taken():
                pass
            with pytest.raises(Problem):
                take_more(20_000_000)
