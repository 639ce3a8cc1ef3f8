"""Checks on one action's definition, apart from the rest of the catalogue."""

from msgspec.structs import replace

from engine.core import codec
from engine.core.messages import DIRECTIONS, OPERATORS, STATUSES, Action, Condition
from engine.core.refusals import Refused
from engine.core.times import duration_ms, instant_ms

_DEFAULT_WINDOW = {"inbound": "1h", "outbound": "7d"}


def normalised(action: Action, arrival_ms: int, current_status: str) -> Action:
    """The action with text ids, lower-case words, epoch milliseconds and its defaults filled in."""
    direction = codec.word(action.direction, DIRECTIONS, "direction")
    window = _DEFAULT_WINDOW[direction] if action.response_window is None else action.response_window
    if not duration_ms(window, "response_window"):
        raise Refused("invalid", "`response_window` must be longer than zero")
    if action.budget is not None:
        if direction == "inbound":
            raise Refused("invalid", "`budget` needs an outbound action: inbound decisions leave no state")
        if action.budget.period is not None and not duration_ms(action.budget.period, "budget.period"):
            raise Refused("invalid", "`budget.period` must be longer than zero")
    starts_at = None if action.starts_at is None else instant_ms(action.starts_at, arrival_ms, "starts_at")
    ends_at = None if action.ends_at is None else instant_ms(action.ends_at, arrival_ms, "ends_at")
    if starts_at is not None and ends_at is not None and ends_at <= starts_at:
        raise Refused("invalid", "`ends_at` must be after `starts_at`")
    codec.check_nesting(action.metadata)
    return replace(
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
        eligibility=[_condition(condition) for condition in action.eligibility or ()] or None,
    )


def _condition(condition: Condition) -> Condition:
    op, value = codec.word(condition.op, OPERATORS, "eligibility.op"), condition.value
    about = f"the `eligibility` condition on {condition.attribute!r}"
    if op in ("in", "not_in"):
        if not isinstance(value, list) or not value:
            raise Refused("invalid", f"{about} needs a list of one or more values for `{op}`")
        if len({float if type(item) is int else type(item) for item in value}) > 1:
            raise Refused("invalid", f"{about} mixes text, numbers or booleans in one list")
    elif isinstance(value, list):
        raise Refused("invalid", f"{about} needs a single value for `{op}`; use `in` for a list")
    elif op not in ("=", "!=") and isinstance(value, str | bool):
        raise Refused("invalid", f"{about} needs a number for `{op}`, not {value!r}")
    return replace(condition, op=op)
