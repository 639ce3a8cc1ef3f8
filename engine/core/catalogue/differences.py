"""What a put would change about an action or a product, in words that a person can check."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from engine.core.catalogue.conditions import comparisons, worded
from engine.core.catalogue.judge import Entry
from engine.core.messages import STATUSES, Action, Condition, Product
from engine.core.messages.times import time_text

Risk = Literal["removal", "resume"]
Worded = tuple[str, str, str]
"""A field, its old value and its new one."""
_VALUE_CHARACTERS = 200


class Difference(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    action_id: str | None = None
    product_id: str | None = None
    field: str
    old: Any
    new: Any
    risk: Risk | None = None
    """Why it may not be meant: a file that is partial or out of date does this without saying so."""

    def worded(self) -> Worded:
        return self.field, _text(self.field, self.old), _text(self.field, self.new)


def differences(old: Entry | None, given: Action | Product, new: Entry) -> Iterator[Difference]:
    """`new` is `given` with its defaults filled in."""
    before, stated, after = _flat(old) if old else {}, _flat(given), _flat(new)
    key = "action_id" if isinstance(new, Action) else "product_id"
    for field in before | after:
        if field == key or before.get(field) == after.get(field):
            continue
        risk: Risk | None = None
        if old and field == "status":
            risk = "resume" if STATUSES.index(after[field]) < STATUSES.index(before[field]) else None
        elif old and (field not in stated or (field == "eligibility" and _tested(old) - _tested(new))):
            risk = "removal"
        yield Difference(
            **{key: after[key]}, field=field, old=before.get(field), new=after.get(field), risk=risk
        )


def _flat(entry: Action | Product) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(entry)
    for outer in ("prior", "budget", "suppress"):
        fields |= {f"{outer}.{inner}": value for inner, value in fields.pop(outer, {}).items()}
    return fields


def _text(field: str, value: Any) -> str:
    if value is None:
        return "(none)"
    if field == "eligibility":  # never cut: the change may be in its last condition
        return worded(msgspec.convert(value, list[Condition]))
    if field in ("starts_at", "ends_at"):
        return time_text(value)
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}..."


def _tested(entry: Action | Product) -> Counter[str | None]:
    """How many conditions test each attribute."""
    return Counter(condition.attribute for condition in comparisons(entry.eligibility))
