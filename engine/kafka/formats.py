"""The records of the internal topics. Each kind has a version of its own, which goes up when it changes.

A record is that byte, a header's length, the header in MessagePack, and a body of packed arrays.
"""

import struct
from collections.abc import Callable
from typing import ClassVar

import msgspec
from msgspec import Struct

from engine.core.catalogue.drafts import Draft
from engine.core.counting.progress import Horizon, Mark, Progress
from engine.core.counting.unlearned import LooseResponses, Recent, Responses
from engine.core.evaluation.gains import Gain
from engine.core.evaluation.lift import Lift
from engine.core.learning.personal.findings import Summary
from engine.errors import EngineError
from engine.kafka import upgrades

FORMAT = 3
"""Of a worker's folder and of all that is stored, as a whole: the highest version of any kind of record."""

_PREFIX = struct.Struct("<BI")


class Header(Struct):
    VERSION: ClassVar[int] = 2
    """The format in which this kind last changed. Up to format 2, all kinds shared one version."""
    upgrade: ClassVar[Callable[[memoryview], bytes] | None] = None
    """What turns the body of any older version into today's."""


class OffersHeader(Header, array_like=True):
    """`offers`. The body holds the rows of some decisions' offers."""

    VERSION = 3
    predictors: dict[int, bytes]


class ExamplesHeader(Header, array_like=True):
    """`examples`. The body holds the examples that a ledger has taken back or added."""

    VERSION = 3
    predictors: dict[int, bytes]


class SpellsHeader(Header, array_like=True):
    """`spells`. The body holds what a ledger has found that some customers took, or keep ignoring."""

    VERSION = 3


class ModelHeader(Header, array_like=True):
    """`models`. The body holds one channel's model."""

    VERSION = 3


class Training(Header, array_like=True):
    """`models`: every fit has been published that was due for `examples` up to `position`, under this setting."""

    VERSION = 3
    position: int = 0
    predictors: str = "none"


class FindingsHeader(Header, array_like=True):
    """`findings`. The body holds the tables of one channel's findings."""

    VERSION = 3
    summary: Summary


class IgnoredAttributes(Header, array_like=True):
    """`findings`: the names of some attributes that a request had, of which none was a predictor."""

    VERSION = 3
    names: list[str]


class TrainerState(Header, array_like=True):
    """`trainer-state`, cut into pages. The body holds the samples and fits for `examples` up to `position`."""

    VERSION = 3
    saves: int = 0
    position: int = 0
    predictors: str = "none"


class JournalHeader(Header, array_like=True):
    """`journal`. The body holds each row's source offset, then the rows; they belong to the first mark."""

    VERSION, upgrade = 3, upgrades.journal
    marks: list[Mark]
    predictors: dict[int, bytes] = {}


class Checkpoint(Header, array_like=True):
    """`checkpoints`, and each ledger's RocksDB: a journal partition has been counted up to `position`."""

    VERSION = 3
    position: int = 0
    progress: Progress = msgspec.field(default_factory=Progress)
    horizon: Horizon = msgspec.field(default_factory=Horizon)


class EntriesHeader(Header, array_like=True):
    """`entries`. The body holds what a journal partition's offsets from `start` up to `end` have changed."""

    VERSION, upgrade = 3, upgrades.entries
    partition: int
    start: int
    end: int
    progress: Progress


class BeliefState(Header, array_like=True):
    """`belief-state`, cut into pages: the sum of `entries` up to `position`. The body is the tally."""

    VERSION, upgrade = 3, upgrades.tally
    position: int = 0
    latest: dict[int, EntriesHeader] = {}
    """By journal partition."""
    action_ids: list[str] = []
    recent: Recent = msgspec.field(default_factory=Recent)
    traffic: bytes = b""


class Report(Header):
    """`progress`: what the published beliefs cover."""

    time_ms: int
    watermark_ms: int
    positions: dict[str, dict[int, int]]
    lifts: dict[str, Lift]
    lift_pages: int = 0
    """How many `Lifts` records, just before this one, hold further channels."""
    recent: Responses = msgspec.field(default_factory=Responses)
    loose: LooseResponses = msgspec.field(default_factory=LooseResponses)
    gains: dict[str, Gain] = {}


class TotalsPage(Header, array_like=True):
    """`totals`. The body is the page of sums that the key names."""

    VERSION = 3


class Lifts(Header):
    """`progress`: the lifts that would make a report too large for one record."""

    lifts: dict[str, Lift]


class SettingsChange(Header):
    """`settings`. The first worker's record gives every value that no change has set."""

    VERSION = 3
    values: dict[str, object]
    first: bool = False
    actions_id: str | None = None
    """From the first worker of format 2 or later: the topic id of `actions`, whose order all stored data trusts."""
    format_1_puts: int = 0
    """With `actions_id`: the offset in `actions` up to which workers of format 1 judged the puts."""


class CatalogueCopy(Header, array_like=True):
    """`catalogue`, cut into pages. The body holds what the puts up to `position` have come to."""

    VERSION = 3
    actions_id: str
    position: int


class OutboundBatch(Header, array_like=True):
    """`outbound`: checked requests, or the contacts that impressions have reported."""

    VERSION = 3
    values: list[bytes]
    arrivals_ms: list[int]
    correlations: list[bytes | None] | None = None
    reply: bytes | None = None
    """If set, the decisions also go to `replies` under this key."""
    dry_run: tuple[str, int] | None = None
    """The run's name, and the batch's place among that run's batches."""
    contacts: bytes = b""
    draft: Draft | None = None
    """With a dry run's first batch."""
    contact_question: tuple[int, str] | None = None
    """In place of requests: a customer's hash and a channel. The reply says whether they are at a contact limit."""


class Reply(Header, array_like=True):
    """`replies`: the next decisions of a batch, or why there are none."""

    decisions: list[bytes]
    error: str | None = None
    at_limit: bool = False


class CommittedWrites(Header, array_like=True):
    """`commitments`, cut into pages: `outbound` has been decided up to `position`, with these writes."""

    VERSION = 3
    position: int
    keys: list[bytes] = []
    values: list[bytes] = []
    new_keys: bytes = b""
    forget_ms: bytes = b""


class BudgetRecord(Header, array_like=True):
    """`budgets`. The body is an action's use, as the owner's memory holds it."""


class OwnerState(Header, array_like=True):
    """Each outbound owner's RocksDB: it holds `commitments` up to `log_position`."""

    VERSION = 3
    log_position: int = 0
    position: int = 0
    horizon: Horizon = msgspec.field(default_factory=Horizon)


def pack(header: Header, *body: bytes | memoryview) -> bytes:
    packed = msgspec.msgpack.encode(header)
    return b"".join((_PREFIX.pack(header.VERSION, len(packed)), packed, *body))


def unpack[H: Header](kind: type[H], record: bytes) -> tuple[H, memoryview]:
    check_version(record[0] if record else 0, kind.VERSION, f"a stored {kind.__name__} record")
    view, (version, length) = memoryview(record)[_PREFIX.size :], _PREFIX.unpack_from(record)
    body = (
        memoryview(kind.upgrade(view[length:])) if kind.upgrade and version < kind.VERSION else view[length:]
    )
    return msgspec.msgpack.decode(view[:length], type=kind), body


def check_version(version: int, newest: int, what: str) -> None:
    if not 1 <= version <= newest:
        raise EngineError(
            "newer_format",
            f"{what} has format {version}, and this release reads formats up to {newest}: "
            "run the release that wrote it, or a later one",
        )
