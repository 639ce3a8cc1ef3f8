"""Conditions of eligibility: their checks, and how they read."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from engine.core.messages import OPERATORS, Condition, codec, limits
from engine.core.messages.refusals import Refused

LIST_OPERATORS, PRESENCE_OPERATORS = ("contains", "not_contains"), ("missing", "present")
_VALUE_CHARACTERS, FAILURE_CHARACTERS = 60, 300


def checked_conditions(conditions: list[Condition] | None) -> list[Condition] | None:
    """The conditions with their operators in lower case."""
    checked = [_checked(condition, 0) for condition in conditions or ()]
    if len(list(comparisons(checked))) > limits.CONDITIONS:
        raise Refused(
            "invalid", f"`eligibility` has over {limits.CONDITIONS} conditions, nested ones included"
        )
    return checked or None


def comparisons(conditions: Iterable[Condition] | None) -> Iterator[Condition]:
    """The conditions that test an attribute, however deep in `any` and `all` they lie."""
    for condition in conditions or ():
        yield from comparisons(members) if (members := condition.any or condition.all) else [condition]


def tested_type(conditions: Iterable[Condition]) -> type | None:
    """Of the attribute that all of these test: `float`, `bool`, `str` or `list`; None if they disagree."""
    kinds = {
        list if own.op in LIST_OPERATORS else float if type(value) is int else type(value)
        for own in conditions
        for value in (own.value if isinstance(own.value, list) else [own.value])
        if value is not None  # `missing` and `present` go with any
    }
    return None if len(kinds) > 1 else kinds.pop() if kinds else str


def worded(conditions: Iterable[Condition], joint: str = " and ") -> str:
    """Such as `age >= 18 and (holds contains "savings" or income > 5000)`."""
    parts = []
    for own in conditions:
        if members := own.any or own.all:
            parts.append(f"({worded(members, ' or ' if own.any else ' and ')})")
        elif own.op in PRESENCE_OPERATORS:
            parts.append(f"{own.attribute} {own.op}")
        else:
            parts.append(f"{own.attribute} {own.op} {codec.encode(own.value).decode()}")
    return joint.join(parts)


def failure(condition: Condition, attributes: Mapping[str, object]) -> str:
    """Such as `age >= 18, but age is 17`."""
    seen = (
        f"{name} is {'missing' if (value := attributes.get(name)) is None else _shown(value)}"
        for name in dict.fromkeys(own.attribute or "" for own in comparisons([condition]))
    )
    half = FAILURE_CHARACTERS // 2
    return f"{_cut(worded([condition]), half)}, but {_cut(' and '.join(seen), half)}"


def _shown(value: object) -> str:
    start = value[:_VALUE_CHARACTERS] if isinstance(value, str | list) else value
    return _cut(codec.encode(start).decode(), _VALUE_CHARACTERS)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _checked(condition: Condition, depth: int) -> Condition:
    if condition.any is None and condition.all is None:
        return _checked_comparison(condition)
    word, members = ("all", condition.all) if condition.any is None else ("any", condition.any)
    if not members or condition != Condition(**{word: members}):  # type: ignore[arg-type]
        raise Refused("invalid", f"`{word}` in `eligibility` needs a list of conditions, and no other field")
    if depth == limits.CONDITION_DEPTH:
        raise Refused("too_deep", f"`any` and `all` are nested more than {depth} levels deep")
    return replace(condition, **{word: [_checked(member, depth + 1) for member in members]})


def _checked_comparison(condition: Condition) -> Condition:
    if condition.attribute is None or condition.op is None:
        raise Refused(
            "invalid", "an `eligibility` condition needs `attribute` and `op`, or else `any` or `all`"
        )
    op, value = codec.word(condition.op, OPERATORS, "eligibility.op"), condition.value
    about = f"the `eligibility` condition on {condition.attribute!r}"
    if (op in PRESENCE_OPERATORS) != (value is None):
        raise Refused("invalid", f"{about} {'needs a' if value is None else 'takes no'} `value` for `{op}`")
    if op in LIST_OPERATORS:
        if {type(item) for item in (value if isinstance(value, list) else [value])} != {str}:
            raise Refused("invalid", f"{about} needs text, or a list of text, for `{op}`")
    elif op in ("in", "not_in"):
        if not isinstance(value, list) or not value:
            raise Refused("invalid", f"{about} needs a list of one or more values for `{op}`")
        if len({float if type(item) is int else type(item) for item in value}) > 1:
            raise Refused("invalid", f"{about} mixes text, numbers or booleans in one list")
    elif isinstance(value, list):
        raise Refused("invalid", f"{about} needs a single value for `{op}`; use `in` for a list")
    elif op not in ("=", "!=") and isinstance(value, str | bool):
        raise Refused("invalid", f"{about} needs a number for `{op}`, not {value!r}")
    return replace(condition, op=op)
