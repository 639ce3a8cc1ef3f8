"""Times and durations as users write them, and as the engine holds them: in milliseconds."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import msgspec

from engine.core.messages import limits
from engine.core.messages.refusals import Refused

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
EARLIEST_MS = 10**11
"""March 1973. A smaller number is far more likely to be epoch seconds."""
USUAL_MS = range(10**12, 10**13)
"""The years 2001 to 2286."""

_UNITS_MS = {"w": 7 * DAY_MS, "d": DAY_MS, "h": HOUR_MS, "m": 60_000, "s": 1_000, "ms": 1}
_DURATION = re.compile(r"\s*(\d{1,15}(?:\.\d{1,6})?)\s*(ms|[smhdw])\s*", re.IGNORECASE | re.ASCII)
_DATE_DIGITS = re.compile(r"(19|20|99)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])([0-5]\d){1,2}")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


@lru_cache(maxsize=1024)
def duration_ms(text: str, field: str = "duration") -> int:
    match = _DURATION.fullmatch(text)
    if not match:
        raise Refused("invalid", f"`{field}` must be a duration like 90s, 15m, 1h or 7d, not {text[:40]!r}")
    length = round(float(match[1]) * _UNITS_MS[match[2].lower()])
    if length > limits.DURATION_MS:
        raise Refused("invalid", f"`{field}` is longer than {duration_text(limits.DURATION_MS)}")
    return length


def duration_text(length_ms: int) -> str:
    """The shortest exact spelling, in days at most."""
    unit = next(unit for unit, size in _UNITS_MS.items() if unit != "w" and length_ms % size == 0)
    return f"{length_ms // _UNITS_MS[unit]}{unit}"


def time_text(time_ms: int) -> str:
    return str(msgspec.to_builtins(_EPOCH + time_ms * _MILLISECOND))


def epoch_ms(time: float | datetime) -> int:
    return (time - _EPOCH) // _MILLISECOND if isinstance(time, datetime) else int(time)


def instant_ms(time: float | datetime, arrival_ms: int, field: str, *, far: bool = False) -> int:
    """A time that may lie in the future; if `far`, up to the year 9999, which often stands for never.

    Small numbers pass only on a simulated clock that is small too.
    """
    time_ms = epoch_ms(time)
    if time_ms < EARLIEST_MS <= arrival_ms:
        raise Refused("bad_time", f"`{field}` {time} is before 1973: send epoch milliseconds, not seconds")
    if time_ms >= EARLIEST_MS * (2_540 if far else 2_500):
        raise Refused("bad_time", f"`{field}` {time} is too far ahead: send epoch milliseconds")
    return time_ms


def refuse_date_digits(time: float | datetime, field: str) -> None:
    """As epoch milliseconds, 202703011200 would be in 1976, and 20270301120000 in 2612."""
    if (
        not isinstance(time, datetime)
        and int(time) not in USUAL_MS
        and _DATE_DIGITS.fullmatch(str(int(time)))
    ):
        raise Refused(
            "bad_time", f"`{field}` {int(time)} looks like a date: send epoch milliseconds or RFC 3339"
        )


def event_time_ms(time: float | datetime, arrival_ms: int) -> int:
    """The time of something that has already happened."""
    refuse_date_digits(time, "time")
    time_ms = instant_ms(time, arrival_ms, "time")
    if time_ms > arrival_ms + limits.AHEAD_MS:
        ahead = duration_text(limits.AHEAD_MS)
        raise Refused("bad_time", f"`time` {time} is more than {ahead} ahead of the message's arrival")
    return time_ms
