"""Changes to some fields of an action. They are applied in the log's order, so one cannot undo another."""

from collections.abc import Sequence

import msgspec

from engine.core.messages import Action, ActionChange, codec, limits, spellings
from engine.core.messages.refusals import Refusal, Refused

INNER_FIELDS = ("prior.positives", "prior.negatives", "budget.max", "budget.period")
FIELDS = (*Action.__struct_fields__[3:], *INNER_FIELDS)
"""What a change may set. An action keeps its id, its channel and its direction."""


def read_puts(
    values: Sequence[bytes], *, respell: bool
) -> tuple[dict[int, Action | ActionChange], list[Refusal]]:
    """The records of `actions` by their places, and the refused rest."""
    actions, items, others = codec.decode(Action, values, limits.ACTION_BYTES, respell=respell)
    found: dict[int, Action | ActionChange] = dict(zip(items, actions, strict=True))
    refusals = []
    for refusal in others:
        if refusal.reason == "invalid" and _is_change(value := values[refusal.item]):
            changes, _, refused = codec.decode(ActionChange, [value])
            found.update(zip([refusal.item], changes, strict=False))
            refusals += [cause._replace(item=refusal.item) for cause in refused]
        else:
            refusals.append(refusal)
    return found, refusals


def changed(action: Action | None, change: ActionChange) -> Action:
    """The definition with the change's fields in it, still to be checked like any put."""
    if action is None:
        raise Refused("unknown_action", "it has not been put")
    fields = msgspec.to_builtins(action) | {"action_id": "-", "channel": "-"}  # they are not checked again
    for name, value in change.set.items():
        if name not in FIELDS:
            raise Refused("invalid", f"{name[:40]!r} cannot be set; the fields are {', '.join(FIELDS)}")
        outer, _, inner = name.partition(".")
        if inner and (value is not None or fields.get(outer)):
            value = (fields.get(outer) or {}) | {inner: value}
        fields[outer] = value
    # Only these two can be large. Another change must work even if filled-in defaults have passed the limit.
    most_bytes = (
        limits.ACTION_BYTES if change.set.keys() & {"eligibility", "metadata"} else limits.MESSAGE_BYTES
    )
    new, _, refusals = codec.decode(Action, [codec.encode(fields)], most_bytes)
    if refusals:
        raise Refused(refusals[0].reason, refusals[0].detail)
    if action.status == "retired" and (new[0].status or "retired").lower() != "retired" and not change.revive:
        raise Refused("conflict", "it has been retired, and this change would bring it back")
    return msgspec.structs.replace(new[0], action_id=action.action_id, channel=action.channel)


def as_change(old: Action | None, new: Action) -> Action | ActionChange | None:
    """The least that turns `old` into `new`, so that it leaves alone what others edit meanwhile."""
    if old is None:
        return new
    fields = {name: getattr(new, name) for name in FIELDS if name not in ("status", *INNER_FIELDS)}
    differing = {name: value for name, value in fields.items() if value != getattr(old, name)}
    return ActionChange(new.action_id, differing) if differing else None


def _is_change(value: bytes) -> bool:
    try:
        return "set" in spellings.fields_of(codec.unframed(value))
    except ValueError, RecursionError:
        return False
