"""An action's definition, apart from the rest of the catalogue: its checks, and its size in a decision."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, cast

from msgspec.structs import replace

from engine.core.catalogue.conditions import FAILURE_CHARACTERS, checked_conditions
from engine.core.catalogue.products import check_shared_fields
from engine.core.messages import DIRECTIONS, STATUSES, Action, CheckedAction, codec, limits
from engine.core.messages.refusals import Refused
from engine.core.messages.times import duration_ms, instant_ms

_DEFAULT_WINDOW = {"inbound": "1h", "outbound": "7d"}
_OFFER_BYTES, _EXCLUSION_BYTES = 140, 25
"""What an offer and an entry of `excluded` take in JSON, beyond the action's id and metadata."""


class AnswerSizes(NamedTuple):
    """The most bytes that a channel's actions can add to a decision."""

    offers: list[int]
    """For one offer, for two, and so on."""
    excluded: int

    def of(self, limit: int | None, explain: bool | None) -> int:
        count = min(limit or 1, len(self.offers))
        offered = self.offers[count - 1] if count else 0
        return offered + (self.excluded + count * limits.REASONS * limits.ID_LENGTH if explain else 0)


def normalised(action: Action, arrival_ms: int, current_status: str) -> CheckedAction:
    """The action with text ids, lower-case words, epoch milliseconds and its defaults filled in."""
    direction = codec.word(action.direction, DIRECTIONS, "direction")
    window = _DEFAULT_WINDOW[direction] if action.response_window is None else action.response_window
    if not duration_ms(window, "response_window"):
        raise Refused("invalid", "`response_window` must be longer than zero")
    if action.budget is not None and direction == "inbound":
        raise Refused("invalid", "`budget` needs an outbound action: inbound decisions leave no state")
    check_shared_fields(action)
    starts_at = None if action.starts_at is None else instant_ms(action.starts_at, arrival_ms, "starts_at")
    ends_at = None if action.ends_at is None else instant_ms(action.ends_at, arrival_ms, "ends_at")
    if starts_at is not None and ends_at is not None and ends_at <= starts_at:
        raise Refused("invalid", "`ends_at` must be after `starts_at`")
    codec.check_nesting(action.metadata)
    checked = replace(
        action,
        action_id=str(action.action_id),
        channel=str(action.channel),
        direction=direction,
        status=current_status if action.status is None else codec.word(action.status, STATUSES, "status"),
        response_window=window,
        value=1.0 if action.value is None else action.value,
        weight=1.0 if action.weight is None else action.weight,
        starts_at=starts_at,
        ends_at=ends_at,
        eligibility=checked_conditions(action.eligibility),
        product_id=None if action.product_id is None else codec.id_text(action.product_id, "product_id"),
    )
    return cast(CheckedAction, checked)


def answer_sizes(actions: Sequence[CheckedAction]) -> AnswerSizes:
    # The repeat of an outbound decision can hold an action that is no longer active.
    offered = [a for a in actions if a.status == "active" or a.direction == "outbound"]
    sizes = [_OFFER_BYTES + len(codec.encode([a.action_id, a.metadata])) for a in offered]
    listed = [a.action_id for a in actions if a.status != "retired"]
    excluded = len(codec.encode(listed)) + _EXCLUSION_BYTES * len(listed)
    excluded += sum(len(a.action_id) + FAILURE_CHARACTERS for a in actions if a.eligibility)
    return AnswerSizes(list(accumulate(sorted(sizes, reverse=True)[: limits.OFFERS])), excluded)
