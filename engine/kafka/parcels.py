"""How requests reach the one owner of their channel, and how decisions find their caller."""

from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from engine.core.messages import Decision
from engine.kafka.writer import Headers, Records

CORRELATION = "correlation"
"""A request's header of this name comes back on its decision."""
_CORRELATION_BYTES = 256


def owner_of(channel: str, partitions: int) -> int:
    """The partition of `outbound` that holds all of a channel's memory."""
    return xxh3_64_intdigest(channel.encode()) % partitions


def correlation_of(headers: Headers | None) -> bytes | None:
    for name, value in headers or ():
        if name == CORRELATION and isinstance(value, bytes) and len(value) <= _CORRELATION_BYTES:
            return value
    return None


def decision_records(
    decisions: Sequence[Decision],
    values: Sequence[bytes],
    correlations: Sequence[bytes | None] | None = None,
    partition: int = -1,
) -> Records:
    records = Records(
        "decisions", values, [decision.request_id for decision in decisions], partition=partition
    )
    if not correlations or correlations.count(None) == len(correlations):
        return records
    return records._replace(headers=[None if c is None else [(CORRELATION, c)] for c in correlations])
