"""The records of the internal topics. Each starts with the format version; changing one needs a new version.

A record is that byte, a header's length, the header in MessagePack, and a body of packed arrays.
"""

import struct
from typing import TypeVar

import msgspec
from msgspec import Struct

from engine.core.counting.progress import Horizon, Mark, Progress
from engine.core.counting.unlearned import Recent, Responses
from engine.core.evaluation.lift import Lift
from engine.errors import EngineError

FORMAT = 2
"""Each format only adds to the one before, so older records are read as they are."""

H = TypeVar("H")

_PREFIX = struct.Struct("<BI")


class JournalHeader(Struct, array_like=True):
    """`journal`. The body holds each row's source offset, then the rows; they belong to the first mark."""

    marks: list[Mark]


class Checkpoint(Struct, array_like=True):
    """`checkpoints`, and each ledger's RocksDB: a journal partition has been counted up to `position`."""

    position: int = 0
    progress: Progress = msgspec.field(default_factory=Progress)
    horizon: Horizon = msgspec.field(default_factory=Horizon)


class EntriesHeader(Struct, array_like=True):
    """`entries`. The body holds what a journal partition's offsets from `start` up to `end` have changed."""

    partition: int
    start: int
    end: int
    progress: Progress


class BeliefState(Struct, array_like=True):
    """`belief-state`, cut into pages: the sum of `entries` up to `position`. The body is the tally."""

    position: int = 0
    latest: dict[int, EntriesHeader] = {}
    """By journal partition."""
    action_ids: list[str] = []
    recent: Recent = msgspec.field(default_factory=Recent)


class Report(Struct):
    """`progress`: what the published beliefs cover."""

    time_ms: int
    watermark_ms: int
    positions: dict[str, dict[int, int]]
    lifts: dict[str, Lift]
    lift_pages: int = 0
    """How many `Lifts` records, just before this one, hold further channels."""
    recent: Responses = msgspec.field(default_factory=Responses)


class Lifts(Struct):
    """`progress`: the lifts that would make a report too large for one record."""

    lifts: dict[str, Lift]


class SettingsChange(Struct):
    """`settings`. The first worker's record gives every value that no change has set."""

    values: dict[str, object]
    first: bool = False
    actions_id: str | None = None
    """From the first worker of format 2 or later: the topic id of `actions`, whose order all stored data trusts."""
    format_1_puts: int = 0
    """With `actions_id`: the offset in `actions` up to which workers of format 1 judged the puts."""


class OutboundBatch(Struct, array_like=True):
    """`outbound`: checked requests for one partition's channels."""

    values: list[bytes]
    arrivals_ms: list[int]
    correlations: list[bytes | None] | None = None
    reply: bytes | None = None
    """If set, the decisions also go to `replies` under this key."""
    dry_run: tuple[str, int] | None = None
    """The run's name, and the batch's place among that run's batches for this partition."""


class Reply(Struct, array_like=True):
    """`replies`: the next decisions of a batch, or why there are none."""

    decisions: list[bytes]
    error: str | None = None


class CommittedWrites(Struct, array_like=True):
    """`commitments`, cut into pages: `outbound` has been decided up to `position`, with these writes."""

    position: int
    keys: list[bytes] = []
    values: list[bytes] = []
    new_keys: bytes = b""
    forget_ms: bytes = b""


class BudgetRecord(Struct, array_like=True):
    """`budgets`. The body is an action's use, as the owner's memory holds it."""


class OwnerState(Struct, array_like=True):
    """Each outbound owner's RocksDB: it holds `commitments` up to `log_position`."""

    log_position: int = 0
    position: int = 0
    horizon: Horizon = msgspec.field(default_factory=Horizon)


def pack(header: Struct, *body: bytes | memoryview) -> bytes:
    packed = msgspec.msgpack.encode(header)
    return b"".join((_PREFIX.pack(FORMAT, len(packed)), packed, *body))


def unpack(kind: type[H], record: bytes) -> tuple[H, memoryview]:
    check_format(record[0] if record else 0, f"a stored {kind.__name__} record")
    view = memoryview(record)[_PREFIX.size :]
    _, length = _PREFIX.unpack_from(record)
    return msgspec.msgpack.decode(view[:length], type=kind), view[length:]


def check_format(version: int, what: str) -> None:
    if not 1 <= version <= FORMAT:
        raise EngineError(
            "newer_format",
            f"{what} has format {version}, and this release reads formats up to {FORMAT}: "
            "run the release that wrote it, or a later one",
        )
