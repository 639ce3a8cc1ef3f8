"""Why a call is refused, as its caller sees it."""

from collections.abc import Mapping

from aiohttp import web
from confluent_kafka import KafkaException
from msgspec import Struct
from prometheus_client import Counter

from engine.core.messages import codec
from engine.core.messages.refusals import BadItem
from engine.errors import EngineError
from engine.runtime.metrics import from_zero

STATUSES = {
    "not_json": 400,
    "too_deep": 400,
    "bad_request": 400,
    "unauthorized": 401,
    "bad_host": 403,
    "cross_site": 403,
    "not_found": 404,
    "bad_method": 405,
    "slow_body": 408,
    "conflict": 409,
    "too_many_actions": 409,
    "too_large": 413,
    "content_type": 415,
    "invalid": 422,
    "bad_time": 422,
    "unknown_action": 422,
    "overloaded": 429,
    "unavailable": 503,
}

_ITEMS_NAMED = 100
_REFUSALS = from_zero(
    Counter("engine_http_refusals", "HTTP calls that were refused or failed", ["reason"]), STATUSES
)


class ItemError(Struct):
    """A bad message, by its place in the list."""

    item: int
    reason: str
    detail: str


class Error(Struct, omit_defaults=True):
    """Why a call failed. After a 4xx, nothing of it was recorded."""

    reason: str
    detail: str
    items: list[ItemError] = []


class Problem(Exception):
    """Ends a call with one of `STATUSES`."""

    def __init__(self, reason: str, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.reason, self.headers = reason, headers


KAFKA_FAILURES = (KafkaException, TimeoutError, EngineError)
EXPECTED = (Problem, BadItem, *KAFKA_FAILURES)


def answer(value: object, status: int = 200) -> web.Response:
    return json_answer(codec.encode(value), status)


def json_answer(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


def refusal(cause: Exception) -> web.Response:
    """The answer to one of the `EXPECTED` errors."""
    headers: Mapping[str, str] = {}
    if isinstance(cause, Problem):
        error, headers = Error(cause.reason, str(cause)), cause.headers or {}
    elif isinstance(cause, BadItem):
        items = [ItemError(*item) for item in cause.refusals[:_ITEMS_NAMED]]
        error = Error(items[0].reason, str(cause), items)
    else:
        error = Error("unavailable", f"{described(cause)}; it is safe to send the same call again")
    _REFUSALS.labels(error.reason).inc()
    response = answer(error, STATUSES[error.reason])
    response.headers.update(headers)
    if response.status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def described(failure: Exception) -> str:
    """One of `KAFKA_FAILURES` in words."""
    if isinstance(failure, KafkaException):
        return f"Kafka failed: {failure.args[0].str()}"
    return str(failure) or "Kafka, or the channel's worker, did not answer in time"
