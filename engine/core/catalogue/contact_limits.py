"""The settings of contact limits: `1/7d` for every outbound channel, and `sms:2/30d` for one."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from engine.core.messages.times import duration_ms, duration_text
from engine.errors import BadInput

_MAX_CONTACTS = 1_000
_GENERAL = ""


class ContactLimit(NamedTuple):
    """At most `max` contacts with one customer in any `period_ms`."""

    max: int
    period_ms: int


def limit_of(text: str, channel: str) -> ContactLimit | None:
    """The channel's own limit, or else the general one.

    Letter case is ignored, since a limit that was set before its channel was put could not be checked.
    """
    by_channel = _parsed(text)
    alike = (limit for name, limit in by_channel.items() if name.casefold() == channel.casefold())
    return by_channel.get(channel) or next(alike, by_channel.get(_GENERAL))


def merged(current: str, change: str) -> str:
    """A change keeps the limits that it does not name. `sms:none` removes one, and `none` all before it."""
    by_channel = _parsed(f"{current},{change.strip() or 'none'}")
    parts = [
        f"{channel}{':' if channel else ''}{limit.max}/{duration_text(limit.period_ms)}"
        for channel, limit in sorted(by_channel.items())
    ]
    return ",".join(parts) or "none"


def total(text: str) -> str:
    """The one spelling of a `total_contact_limit`."""
    with suppress(BadInput):
        if not {",", ":"} & set(text):
            return merged("none", text)
    raise BadInput(
        f"`total_contact_limit` must be like 2/7d, with no channel and at most {_MAX_CONTACTS} contacts, not {text!r}"
    )


def longest_period_ms(text: str) -> int:
    return max((limit.period_ms for limit in _parsed(text).values()), default=0)


def channels_of(text: str) -> list[str]:
    return [channel for channel in _parsed(merged("none", text)) if channel != _GENERAL]


def check_channels(text: str, outbound: Collection[str] | None) -> None:
    """Refuse a limit that would limit nobody. `outbound` is `None` while the channels are yet to be put."""
    for channel in channels_of(text):
        if outbound is not None and channel in outbound:
            continue
        if channel.lower() in ("all", "*", "default"):
            raise BadInput(f"`contact_limit`: for every channel, leave out `{channel}:`, as in 1/7d")
        if outbound is not None:
            known = ", ".join(map(repr, sorted(outbound)[:20])) or "none yet; put their actions first"
            raise BadInput(f"`contact_limit`: {channel!r} is not an outbound channel. Those are: {known}")


@lru_cache(maxsize=16)
def _parsed(text: str) -> dict[str, ContactLimit]:
    by_channel: dict[str, ContactLimit] = {}
    for part in text.split(","):
        channel, _, rate = map(str.strip, part.rpartition(":"))
        if rate.lower() != "none":
            by_channel[channel] = _limit(rate, part)
        elif channel:
            by_channel.pop(channel, None)
        else:
            by_channel.clear()
    return by_channel


def _limit(rate: str, part: str) -> ContactLimit:
    count, _, period = map(str.strip, rate.partition("/"))
    period_ms = duration_ms(period, "contact_limit period") if period else 0
    if not count.isdecimal() or len(count) > 10 or int(count) > _MAX_CONTACTS or not period_ms:
        raise BadInput(
            f"`contact_limit` must be like 1/7d or email:1/7d,sms:2/30d, with at most {_MAX_CONTACTS} "
            f"contacts, not {part!r}"
        )
    return ContactLimit(int(count), period_ms)
