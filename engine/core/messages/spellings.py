"""Other ways to write a message that can only mean one thing: `TIME` for `time`, and epoch milliseconds as text."""

import re
from functools import lru_cache
from itertools import islice

import msgspec

from engine.core.messages.refusals import Refused

Fields = dict[str, msgspec.Raw]

EPOCH_TEXT = r"\d{13}"
"""The years 2001 to 2286. Twelve or fourteen digits are more likely a date, such as 202703011200."""

_TIMES = ("time", "expires_at", "starts_at", "ends_at", "until")
# Ten digits are epoch seconds. They are unquoted too, so that the refusal can say so.
_QUOTED_TIME = re.compile(rf'"({EPOCH_TEXT}|[1-9]\d{{9}})"'.encode())
_MOST_FIELDS = 64
_NULL = msgspec.Raw(b"null")

fields_of = msgspec.json.Decoder(Fields).decode


def respell(fields: Fields, known: tuple[str, ...]) -> bool:
    """Give the `known` fields their usual names and their times as numbers. Says whether that changed any."""
    renames, times = _plan(tuple(fields), known)
    changed = bool(renames)
    for given, name in renames:
        value, other = fields.pop(given), fields.get(name, _NULL)
        if other == _NULL:
            fields[name] = value
        elif value not in (other, _NULL):
            raise Refused("invalid", f"{given[:40]!r} gives `{name}` a second time, with another value")
    for name in times:
        if digits := _QUOTED_TIME.fullmatch(fields[name]):
            fields[name], changed = msgspec.Raw(bytes(digits[1])), True
    return changed


def foreign(fields: Fields, known: tuple[str, ...]) -> tuple[str, ...]:
    """The first few names that are no spelling of a `known` one."""
    own = set(map(_letters, known))
    return tuple(sorted(name for name in islice(fields, _MOST_FIELDS) if _letters(name) not in own))


@lru_cache(maxsize=32)
def _plan(given: tuple[str, ...], known: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[str]]:
    """The names to change, and the times that will then be there. A feed has few shapes, so this is cached."""
    by_letters = {_letters(name): name for name in known}
    meant = {name: by_letters[_letters(name)] for name in given if _letters(name) in by_letters}
    renames = [(name, usual) for name, usual in meant.items() if name != usual]
    return renames, [name for name in _TIMES if name in meant.values()]


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")
