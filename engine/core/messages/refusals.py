"""Why a message is refused."""

from typing import Literal, NamedTuple

from engine.core.messages import limits
from engine.errors import BadInput

Reason = Literal[
    "not_json",
    "invalid",
    "too_large",
    "too_deep",
    "bad_time",
    "unknown_action",
    "conflict",
    "too_many_actions",
    "input_lost",
]


class Refusal(NamedTuple):
    """A refused message: its place in the batch, a code, and the cause in words."""

    item: int
    reason: Reason
    detail: str


class Refused(BadInput):
    """Raised by a check on one message; the batch turns it into a `Refusal`."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason

    def at(self, item: int) -> Refusal:
        return Refusal(item, self.reason, str(self)[:500])


def batch_too_large(offsets: range) -> Refusal:
    most = f"{limits.BATCH_BYTES:,} bytes or {limits.BATCH_RECORDS:,} records"
    detail = f"offsets {offsets[0]} to {offsets[-1]} are one batch that unpacks to more than {most}"
    return Refusal(0, "too_large", f"{detail}: send them again with a smaller batch.size")


def input_lost(offsets: range) -> Refusal:
    detail = (
        f"offsets {offsets[0]} to {offsets[-1]} were deleted before the engine had committed reading them"
    )
    return Refusal(0, "input_lost", detail)


class BadItem(BadInput):
    """A call held a bad item, so nothing of that call was recorded."""

    def __init__(self, kind: str, refusals: list[Refusal]) -> None:
        self.refusals = sorted(refusals)
        first, others = self.refusals[0], len(refusals) - 1
        more = f" (and {others} more bad items)" if others else ""
        super().__init__(f"{kind}[{first.item}]: {first.reason}: {first.detail}{more}")
