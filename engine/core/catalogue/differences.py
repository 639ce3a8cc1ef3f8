"""What a put would change about an action, in words that a person can check."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from engine.core.messages import STATUSES, Action

Risk = Literal["removal", "resume"]


class Difference(msgspec.Struct, frozen=True, omit_defaults=True):
    action_id: str
    field: str
    old: Any
    new: Any
    risk: Risk | None = None
    """Why it may not be meant: a file that is partial or out of date does this without saying so."""


def differences(old: Action, given: Action, new: Action) -> Iterator[Difference]:
    """`new` is `given` with its defaults filled in."""
    before, stated, after = map(_flat, (old, given, new))
    for field in before | after:
        if before.get(field) == after.get(field):
            continue
        risk: Risk | None = None
        if field == "status":
            risk = "resume" if STATUSES.index(after[field]) < STATUSES.index(before[field]) else None
        elif field not in stated or (field == "eligibility" and _tested(old) - _tested(new)):
            risk = "removal"
        yield Difference(str(old.action_id), field, before.get(field), after.get(field), risk)


def _flat(action: Action) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(action)
    for outer in ("prior", "budget"):
        fields |= {f"{outer}.{inner}": value for inner, value in fields.pop(outer, {}).items()}
    return fields


def _tested(action: Action) -> Counter[str]:
    """How many conditions test each attribute."""
    return Counter(condition.attribute for condition in action.eligibility or ())
