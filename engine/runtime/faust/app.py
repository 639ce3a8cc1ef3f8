"""The Faust app of one role: its consumer group, a Faust agent for each topic, and a runner for each partition."""

import asyncio
from collections.abc import Coroutine, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import faust
from faust.tables.manager import TableManager
from faust.types import TP

from engine.kafka.cluster import Partition
from engine.kafka.writer import Writer
from engine.runtime.agent import MakeAgent
from engine.runtime.connection import Connection
from engine.runtime.faust.partition_runner import PartitionRunner
from engine.runtime.faust.transport import Transport
from engine.runtime.follower import Follower
from engine.runtime.partitions import PartitionStatus


class _Untouched(faust.Schema):  # type: ignore[misc]
    def loads_key(self, app: Any, message: Any, **options: Any) -> Any:
        return message.key

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _Tables(TableManager):  # type: ignore[misc]
    async def on_start(self) -> None:
        # Faust sleeps for a second here, in the hope that the agents have subscribed by then.
        while len(self.app.topics) < len(self.app.agents):
            await asyncio.sleep(0.005)
        await self._update_channels()
        await self.recovery.start()


class _Boot(faust.App.BootStrategy):  # type: ignore[misc]
    enable_kafka_producer = False  # it only logs a failed send
    enable_sensors = False


class App(faust.App):  # type: ignore[misc]
    """`failed` gets the first error that nothing can handle; the process must then exit."""

    BootStrategy = _Boot

    def __init__(self, view: Follower, role: str, folder: Path) -> None:
        cluster = view.cluster
        super().__init__(
            cluster.group(role),
            broker="kafka://unused",
            store="rocksdb://",
            datadir=folder,
            tabledir=folder,
            loop=asyncio.get_running_loop(),
            TableManager=_Tables,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            stream_buffer_maxsize=256,
            broker_request_timeout=86_400,  # table recovery goes on regardless when this runs out
        )
        self.cluster, self._view = cluster, view
        self.connect = partial(Connection, cluster, role, Writer(cluster, compression_type="lz4"))
        self.fetch_pace_s = 0.004 if role == "outbound" else 0.03
        """The least time between two fetches. Without it, steady traffic is fetched a record at a time."""
        self.fetch_wait_ms = 250 if role == "learn" else 1_000
        """How long the broker may hold an empty fetch. A partition that is resumed meanwhile waits for its end."""
        self.connection = cluster.for_aiokafka()
        self.transport = Transport(self.conf.broker, self)
        self.runners: dict[TP, PartitionRunner] = {}
        self.settled = asyncio.Event()
        """Set while no rebalance is under way."""
        self.failed: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._makers: Mapping[str, MakeAgent] = {}
        self._running: dict[TP, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._leaving = False
        self.on_partitions_assigned.connect(self._drop_lost_runners)

    def serve(self, agents: Mapping[str, MakeAgent]) -> None:
        """`agents` makes the agent of each partition, by topic."""

        async def route(stream: Any) -> None:
            async for event in stream.events():
                for tp, fetch in event.value.items():
                    if runner := self.runners.get(tp):
                        runner.offer(fetch)

        self._makers = agents
        for topic in agents:
            self.agent(self.raw_topic(topic), name=topic)(route)
        self.spawn(self.start())
        self.spawn(self._commit_every_second())

    def raw_topic(self, topic: str) -> Any:
        return self.topic(self.cluster.name(topic), schema=_Untouched(), acks=False)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a task whose error ends the process."""

        def ended(task: asyncio.Task[None]) -> None:
            self._background.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(ended)
        return task

    def statuses(self) -> list[PartitionStatus] | None:
        """`None` during a rebalance."""
        return [runner.status() for runner in self.runners.values()] if self.settled.is_set() else None

    def wake(self, topic: str) -> None:
        for runner in self.runners.values():
            if runner.partition.topic == topic:
                runner.wake()

    async def leave(self, finish_s: float) -> None:
        """Finish the batches in hand, and hand the partitions over at once."""
        self._leaving = True
        positions = self._lazy_positions()
        for runner in self.runners.values():
            runner.stop()
        if self._running:
            await asyncio.wait(self._running.values(), timeout=finish_s)
        if self.rebalancing_count:
            await self.consumer.commit_positions({tp: self.runners[tp].position for tp in positions})
            await self.consumer.leave_group()

    def on_rebalance_start(self) -> None:
        # Called in the consumer's thread; clearing an event wakes nobody, so that is safe.
        self.settled.clear()
        super().on_rebalance_start()

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        if self._leaving:
            return
        self.settled.set()
        for tp in self.consumer.assignment():
            partition = Partition(self.cluster.short(tp.topic), tp.partition)
            if tp in self.runners:
                self.runners[tp].refetch()
            elif make := self._makers.get(partition.topic):
                self.runners[tp] = PartitionRunner(
                    partition, make, self.connect, self._view, self.consumer, self.settled
                )
                self._running[tp] = self.spawn(self.runners[tp].run())

    def _crash(self, reason: BaseException) -> None:
        """Whichever of Faust's services fails calls this, from any thread."""
        self.loop.call_soon_threadsafe(self._fail, reason)

    async def _drop_lost_runners(self, app: App, assigned: set[TP], **signal: Any) -> None:
        for tp in self.runners.keys() - assigned:
            del self.runners[tp]
            self._running.pop(tp).cancel()

    async def _commit_every_second(self) -> None:
        committed: dict[TP, int] = {}
        while True:
            await asyncio.sleep(1)
            if self.settled.is_set() and (positions := self._lazy_positions()) != committed:
                committed = positions if await self.consumer.commit_positions(positions) else {}

    def _lazy_positions(self) -> dict[TP, int]:
        return {
            tp: runner.position
            for tp, runner in self.runners.items()
            if runner.agent and not runner.agent.transactional_id
        }

    def _fail(self, error: BaseException) -> None:
        if not self.failed.done():
            self.failed.set_result(error)
