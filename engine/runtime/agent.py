"""The contract between an agent and its runner: a batch in, records out, and the runner commits them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from engine.core.messages.refusals import Refusal
from engine.errors import EngineError
from engine.kafka.cluster import Partition
from engine.runtime.batches import Batch, Output
from engine.runtime.connection import Connection
from engine.runtime.context import Context

__all__ = ["Agent", "Batch", "Connection", "Context", "GatheringAgent", "InputAgent", "MakeAgent", "Output"]

_NEXT_FETCH_S = 0.1


class Agent(ABC):
    """Owns one partition, and gets each of its records once, in order. Only `open` and `save` talk to Kafka.

    When a call to Kafka fails, the agent is closed and another is opened in its place, so it never retries.
    """

    transactional_id: ClassVar[str | None] = None
    """With `{}` for the partition's number. Without one, outputs are plain writes and the offset is committed later."""
    outputs: ClassVar[Sequence[str]] = ()
    """The topics that its transactions write."""
    batch_records = 30_000
    batch_bytes = 3 << 20
    wake_in_s: float | None = None
    """Set it in `handle` to get another batch after this long, even if no record comes."""

    def __init__(self, context: Context, partition: Partition) -> None:
        self.context, self.partition = context, partition

    @property
    def reads_catalogue(self) -> bool:
        """Whether each batch waits for the puts and settings that were acknowledged before it."""
        return True

    def linger_s(self) -> float:
        """How long records that have come wait for more, unless the last batch was full."""
        return 0

    async def open(self, kafka: Connection) -> int:
        """Load what earlier owners committed, now that they are fenced, and return the offset to go on from."""
        return await kafka.committed(self.partition)

    @abstractmethod
    def handle(self, batch: Batch) -> Iterable[Output]:
        """Outputs are committed in order. The next may be asked for while one is under way, but no new batch is."""

    def skipped(self, offsets: range, cause: Refusal) -> Iterable[Output]:
        """These offsets were deleted before they were read, or cannot be read."""
        detail = (
            f"offsets {offsets[0]} to {offsets[-1]} of {self.partition} were deleted before they were read"
        )
        raise EngineError("state_lost", detail)

    async def save(self, kafka: Connection, *, stopping: bool) -> None:  # noqa: B027
        """Between batches, and when the worker stops: a moment to save time for the next start."""

    def close(self) -> None:  # noqa: B027
        """Release local resources."""


class GatheringAgent(Agent):
    """Reads what several writers send at about the same time. It waits one fetch longer, to take it as one batch."""

    def linger_s(self) -> float:
        return _NEXT_FETCH_S


class InputAgent(Agent):
    """Reads a topic that users write. What it cannot read there is a dead letter, and no reason to stop."""

    def skipped(self, offsets: range, cause: Refusal) -> Iterable[Output]:
        yield Output([self.context.unread(self.partition, offsets.start, cause)])


MakeAgent = Callable[[Partition], Agent]
