"""Requests on their way in, and decisions on their way out."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import msgspec

from engine.core.messages import CheckedRequest, Decision, Id, Request, codec, limits
from engine.core.messages.refusals import BadItem, Refusal, Refused
from engine.core.messages.times import event_time_ms, instant_ms, refuse_date_digits


class _Remains(msgspec.Struct):
    """The fields of a bad request that its decision echoes, unread so that one cannot spoil another."""

    request_id: msgspec.Raw
    customer_id: msgspec.Raw = msgspec.Raw()
    channel: msgspec.Raw = msgspec.Raw()
    metadata: msgspec.Raw = msgspec.Raw()


_read_remains = msgspec.json.Decoder(_Remains).decode
_read_id = msgspec.json.Decoder(Id).decode


def read_requests(values: Sequence[bytes], arrivals_ms: Sequence[int]) -> codec.Decoded[CheckedRequest]:
    """Decode and check. Good requests have text ids and epoch milliseconds, and always a `time`."""
    requests, items, refusals = codec.decode(Request, values)
    refused: dict[int, Refused] = {}
    for item, request in zip(items, requests, strict=True):
        try:
            _normalise(request, arrivals_ms[item])
        except Refused as cause:
            refused[item] = cause
    if refused:
        requests = [request for item, request in zip(items, requests, strict=True) if item not in refused]
        items = [item for item in items if item not in refused]
        refusals = sorted(refusals + [cause.at(item) for item, cause in refused.items()])
    return codec.Decoded(cast(list[CheckedRequest], requests), items, refusals)


def checked_requests(values: Sequence[bytes], now_ms: int) -> list[CheckedRequest]:
    """For a caller who can be told at once: a bad one raises."""
    read = read_requests(values, [now_ms] * len(values))
    if read.refusals:
        raise BadItem("requests", read.refusals)
    return read.messages


def refusal_decision(value: bytes, refusal: Refusal, now_ms: int) -> Decision | None:
    """The empty decision that tells a bad request's caller why, if its `request_id` can be read."""
    try:
        remains = _read_remains(codec.unframed(value))
    except ValueError, RecursionError:
        return None
    if not (request_id := _readable_id(remains.request_id)):
        return None
    customer_id, channel = _readable_id(remains.customer_id), _readable_id(remains.channel)
    decision = Decision(request_id, customer_id, channel, now_ms, "model", False, [], *refusal[1:])
    if 0 < len(remains.metadata) <= limits.MESSAGE_BYTES:
        with suppress(ValueError, RecursionError):
            metadata = msgspec.json.decode(remains.metadata)
            codec.check_nesting(metadata)
            decision.metadata = metadata
    return decision


def encode_decisions(decisions: list[Decision]) -> list[bytes]:
    """Each decision as JSON. One that would outgrow its topic is replaced, in the list too, by one that says so."""
    values = codec.encode_each(decisions)
    if values and max(map(len, values)) > limits.DECISION_BYTES:
        decisions[:] = [oversized(decision) or decision for decision in decisions]
        return codec.encode_each(decisions)
    return values


def oversized(decision: Decision) -> Decision | None:
    """The empty decision that stands in for this one, if it is too large to send."""
    size = len(codec.encode(decision))
    if size <= limits.DECISION_BYTES:
        return None
    detail = (
        f"the decision has {size:,} bytes; the limit is {limits.DECISION_BYTES:,}: "
        "lower `limit`, or leave out `explain`"
    )
    return msgspec.structs.replace(
        decision, actions=[], reason="too_large", detail=detail, excluded=None, attributes=None, failed=None
    )


def _normalise(request: Request, arrival_ms: int) -> None:
    if type(request.request_id) is not str:
        request.request_id = codec.id_text(request.request_id, "request_id")
    if type(request.customer_id) is not str:
        request.customer_id = codec.id_text(request.customer_id, "customer_id")
    if type(request.channel) is not str:
        request.channel = codec.id_text(request.channel, "channel")
    request.time = arrival_ms if request.time is None else event_time_ms(request.time, arrival_ms)
    if request.expires_at is not None:
        refuse_date_digits(request.expires_at, "expires_at")
        request.expires_at = instant_ms(request.expires_at, arrival_ms, "expires_at")
    if request.candidates and int in map(type, request.candidates):
        request.candidates = [codec.id_text(name, "candidates") for name in request.candidates]
    if type(request.baseline) is int:
        request.baseline = codec.id_text(request.baseline, "baseline")
    if request.metadata is not None:
        codec.check_nesting(request.metadata)


def _readable_id(raw: msgspec.Raw) -> str:
    try:
        return codec.id_text(_read_id(raw), "id")
    except ValueError:
        return ""
