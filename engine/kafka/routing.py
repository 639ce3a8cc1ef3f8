"""How outbound requests reach their one owner, and how decisions find their caller and the ledger."""

from collections.abc import Sequence
from typing import Any

from confluent_kafka import Message

from engine.core.counting.offers import Offers
from engine.core.messages import Decision
from engine.kafka.formats import OffersHeader, OutboundBatch, pack
from engine.kafka.writer import Headers, Records

CORRELATION = "correlation"
"""A request's header of this name comes back on its decision."""
_CORRELATION_BYTES = 256


def to_owner(batch: OutboundBatch) -> Records:
    """One partition of `outbound` holds the memory of all channels, so that limits and budgets can span them."""
    return Records("outbound", [pack(batch)], partition=0)


def correlations_of(messages: Sequence[Message]) -> list[bytes | None]:
    """Empty if no message has one."""
    correlations: list[bytes | None] = []
    headers = map(Message.headers, messages)
    while len(correlations) < len(messages):
        try:
            correlations.extend(_correlation(own) if own else None for own in headers)
        except UnicodeDecodeError, SystemError:  # a header's name is not UTF-8; `headers` goes on after it
            correlations.append(None)
    return [] if correlations.count(None) == len(messages) else correlations


def decision_records(
    decisions: Sequence[Decision],
    values: Sequence[bytes],
    correlations: Sequence[bytes | None] | None,
    partition: int,
) -> Records:
    headers: list[Headers | None] | None = None
    if correlations and correlations.count(None) < len(correlations):
        headers = [None if c is None else [(CORRELATION, c)] for c in correlations]
    return Records("decisions", values, [decision.request_id for decision in decisions], headers, partition)


def offer_records(offers: Offers, partition: int = -1) -> Records:
    """What the ledger is to know of the gathered decisions. It is empty if they were all plain."""
    portions = offers.take().portions() if offers else ()
    return Records(
        "offers",
        [pack(OffersHeader(part.predictors), part.rows.data) for part in portions],
        partition=partition,
    )


def _correlation(headers: Any) -> bytes | None:
    for name, value in headers:
        if name == CORRELATION and isinstance(value, bytes) and len(value) <= _CORRELATION_BYTES:
            return value
    return None
