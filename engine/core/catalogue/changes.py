"""The records of `actions`: puts, and changes to some fields. The log's order holds, so one cannot undo another."""

from collections.abc import Sequence
from typing import Any

import msgspec

from engine.core.messages import (
    OPERATORS,
    Action,
    ActionChange,
    Product,
    ProductChange,
    codec,
    limits,
    spellings,
)
from engine.core.messages.refusals import Refusal, Refused

Put = Action | ActionChange | Product | ProductChange

INNER_FIELDS = (
    *("prior.positives", "prior.negatives", "budget.max", "budget.period"),
    *("suppress.after_positive", "suppress.after_ignored"),
)
_FIXED_FIELDS = {Action: 3, Product: 1}
"""No change sets these first fields: an action keeps its id, its channel and its direction."""
_FORMAT_1_FIELDS, _FORMAT_1_OPERATORS = Action.__struct_fields__[:15], OPERATORS[:8]


def read_puts(values: Sequence[bytes], *, format_1: bool) -> tuple[dict[int, Put], list[Refusal]]:
    """The records by their places, and the refused rest."""
    actions, items, others = codec.decode(Action, values, limits.ACTION_BYTES, respell=not format_1)
    found: dict[int, Put] = dict(zip(items, actions, strict=True))
    refusals = []
    for refusal in others:
        if refusal.reason == "invalid" and (kind := _other_kind(value := values[refusal.item])):
            puts: codec.Decoded[Any] = codec.decode(
                kind, [_without_nulls(value) if kind is Product else value]
            )
            found.update(zip([refusal.item], puts.messages, strict=False))
            refusals += [cause._replace(item=refusal.item) for cause in puts.refusals]
        else:
            refusals.append(refusal)
    for item in [item for item in found if format_1 and not _fits_format_1(found[item], values[item])]:
        del found[item]
        refusals.append(
            Refusal(item, "conflict", "workers of release 0.1.0 cannot take it: upgrade them first")
        )
    return found, refusals


def subject_of(put: Put) -> tuple[str, str]:
    """`action` or `product`, and its id."""
    if isinstance(put, Action | ActionChange):
        return "action", str(put.action_id)
    return "product", str(put.product_id)


def changed[E: (Action, Product)](entry: E, change: ActionChange | ProductChange) -> E:
    """The definition with the change's fields in it, still to be checked like any put."""
    kind, fields = type(entry), msgspec.to_builtins(entry)
    fixed = {name: fields[name] for name in kind.__struct_fields__[: _FIXED_FIELDS[kind]]}
    fields |= dict.fromkeys(fixed, "-")  # they are not checked again
    allowed = [name for name in kind.__struct_fields__ if name not in fixed]
    allowed += [name for name in INNER_FIELDS if name.partition(".")[0] in allowed]
    for name, value in change.set.items():
        if name not in allowed:
            raise Refused("invalid", f"{name[:40]!r} cannot be set; the fields are {', '.join(allowed)}")
        outer, _, inner = name.partition(".")
        if inner and (value is not None or fields.get(outer)):
            value = (fields.get(outer) or {}) | {inner: value}
        fields[outer] = value
    # Only these two can be large. Another change must work even if filled-in defaults have passed the limit.
    most_bytes = (
        limits.ACTION_BYTES if change.set.keys() & {"eligibility", "metadata"} else limits.MESSAGE_BYTES
    )
    new, _, refusals = codec.decode(kind, [codec.encode(fields)], most_bytes)
    if refusals:
        raise Refused(refusals[0].reason, refusals[0].detail)
    if entry.status == "retired" and (new[0].status or "retired").lower() != "retired" and not change.revive:
        raise Refused("conflict", "it has been retired, and this change would bring it back")
    return msgspec.structs.replace(new[0], **fixed)


def as_change(old: Action | None, new: Action) -> Action | ActionChange | None:
    """The least that turns `old` into `new`, so that it leaves alone what others edit meanwhile."""
    if old is None:
        return new
    fields = {name: getattr(new, name) for name in Action.__struct_fields__[3:] if name != "status"}
    differing = {name: value for name, value in fields.items() if value != getattr(old, name)}
    return ActionChange(new.action_id, differing) if differing else None


def _other_kind(value: bytes) -> type[ActionChange | Product | ProductChange] | None:
    """What a record that is no whole action is meant to be."""
    try:
        fields = spellings.fields_of(codec.unframed(value))
        spellings.respell(fields, ("action_id", "product_id", "channel"))
    except ValueError, RecursionError:
        return None
    given = {name for name, own in fields.items() if bytes(own) != b"null"}
    if "product_id" in given and not given & {"action_id", "channel"}:
        return ProductChange if "set" in fields else Product
    return ActionChange if "set" in fields else None


def _without_nulls(value: bytes) -> bytes:
    """A table that holds actions too gives a product all their fields, as nulls."""
    fields = spellings.fields_of(codec.unframed(value))
    return codec.encode({name: own for name, own in fields.items() if bytes(own) != b"null"})


def _fits_format_1(put: Put, value: bytes) -> bool:
    """What format 1 refused must stay refused, or the actions after it would move to other slots."""
    if not isinstance(put, Action):
        return False
    fields = spellings.fields_of(codec.unframed(value))
    return fields.keys() <= set(_FORMAT_1_FIELDS) and all(
        own.keys() == {"attribute", "op", "value"} and str(own["op"]).lower() in _FORMAT_1_OPERATORS
        for own in msgspec.json.decode(fields.get("eligibility", b"null")) or ()
    )
