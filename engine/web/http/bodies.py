"""A call's query, and its body cut into messages. The core checks those as it does the ones from Kafka."""

import asyncio
from typing import NamedTuple

import msgspec
from aiohttp import web

from engine.core.messages.limits import NESTING
from engine.web.http import limits
from engine.web.http.capacity import Capacity
from engine.web.http.problems import Problem

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_ARRIVING = Capacity("still sending their bodies")


class Body(NamedTuple):
    values: list[bytes]
    listed: bool
    size: int


async def read_body(request: web.BaseRequest) -> Body:
    # A page can send forms and plain text anywhere, but JSON only to its own site.
    if request.content_type != "application/json":
        raise Problem("content_type", "send the header `Content-Type: application/json`")
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise Problem("content_type", "send the body uncompressed, without `Content-Encoding`")
    body = await _bytes_of(request)
    if not body.lstrip().startswith(b"["):
        return Body([body], False, len(body))
    try:
        items = _split(body)
    except RecursionError:
        raise Problem("too_deep", f"a message is nested more than {NESTING} levels deep") from None
    except ValueError as error:
        raise Problem("not_json", f"not UTF-8 JSON: {error}") from None
    if len(items) > limits.ITEMS:
        raise Problem("too_large", f"the list has {len(items):,} messages; the limit is {limits.ITEMS:,}")
    return Body(list(map(bytes, items)), True, len(body))


def query_of[Q](request: web.BaseRequest, kind: type[Q]) -> Q:
    query = dict(request.query)
    if len(query) < len(request.query):
        raise Problem("invalid", "the query gives a name twice")
    try:
        return msgspec.convert(query, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Problem("invalid", f"the query: {error}") from None


async def _bytes_of(request: web.BaseRequest) -> bytes:
    _check_size(request.content_length or 0)
    try:
        if request.content.is_eof():
            return request.content.read_nowait()  # it fitted aiohttp's buffer, which is below the limit
        async with asyncio.timeout(limits.BODY_S):
            return await _gathered(request)
    except TimeoutError:
        raise Problem("slow_body", f"the body did not arrive within {limits.BODY_S} s") from None
    except web.RequestPayloadError, ConnectionError:
        raise Problem("bad_request", "the body was cut short or badly framed") from None


async def _gathered(request: web.BaseRequest) -> bytes:
    """Capacity is taken as the bytes come, so that a caller who only promises many cannot crowd others out."""
    body = bytearray()
    with _ARRIVING.taken() as take_more:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async for chunk in request.content.iter_any():
            body += chunk
            _check_size(len(body))
            take_more(len(chunk))
    return bytes(body)


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise Problem("too_large", f"the body has more than {limits.BODY_BYTES:,} bytes")
