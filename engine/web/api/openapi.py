"""The OpenAPI document, made from the typed messages."""

from functools import cache
from importlib.metadata import version
from types import GenericAlias
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from engine.core.evaluation.gains import Gain
from engine.core.evaluation.report import ReportRow
from engine.core.messages import Action, Belief, Decision, Impression, Product, Request, Response, Suppression
from engine.web.http import limits
from engine.web.http.guard import OPEN_PATHS
from engine.web.http.problems import STATUSES, Error


class Accepted(Struct):
    """Kafka has this many messages: all that the call held."""

    accepted: int


class Readiness(Struct):
    """Whether each of the worker's roles is at work, and if not, why."""

    ready: bool
    waiting: dict[str, str]


class Listing(Struct, forbid_unknown_fields=True):
    channel: Annotated[str, Meta(description="Only this channel's actions.")] | UnsetType = UNSET
    include_retired: Annotated[bool, Meta(description="Retired actions too.")] = False


class ReportQuery(Struct, forbid_unknown_fields=True):
    by: Annotated[str, Meta(description="Any of day, action, product, channel and group.")] = "day,action"


class _Operation(NamedTuple):
    name: str
    method: str
    path: str
    summary: str
    gives: Any
    takes: Any = None
    example: dict[str, str] | None = None
    query: type[Struct] | None = Listing


_WHO = {"request_id": "r1", "customer_id": "c1"}
_SHOWN = _WHO | {"action_id": "cashback"}
_OPERATIONS = [
    _Operation(
        "putActions",
        "post",
        "/v1/actions",
        "Add actions or replace their definitions.",
        Accepted,
        Action,
        {"action_id": "cashback", "channel": "web", "direction": "inbound"},
    ),
    _Operation("listActions", "get", "/v1/actions", "The catalogue.", list[Action]),
    _Operation(
        "putProducts",
        "post",
        "/v1/products",
        "Add or replace the rules that a product's actions share.",
        Accepted,
        Product,
        {"product_id": "gold-card"},
    ),
    _Operation("listProducts", "get", "/v1/products", "The products that have been put.", list[Product]),
    _Operation(
        "suppress",
        "post",
        "/v1/suppressions",
        "Record opt-outs, or lift them.",
        Accepted,
        Suppression,
        {"customer_id": "c2", "channel": "email"},
    ),
    _Operation(
        "decide",
        "post",
        "/v1/decide",
        "A decision for a request, or a list of them for a list. Outbound decisions are commitments.",
        Decision | list[Decision],
        Request,
        _WHO | {"channel": "web"},
    ),
    _Operation(
        "recordImpressions", "post", "/v1/impressions", "Say what was shown.", Accepted, Impression, _SHOWN
    ),
    _Operation(
        "recordResponses",
        "post",
        "/v1/responses",
        "Say how customers answered.",
        Accepted,
        Response,
        _SHOWN | {"outcome": "positive"},
    ),
    _Operation("listBeliefs", "get", "/v1/beliefs", "What has been learned of each action.", list[Belief]),
    _Operation(
        "report",
        "get",
        "/v1/report",
        "Exact impressions, positives and value.",
        list[ReportRow],
        query=ReportQuery,
    ),
    _Operation(
        "gains", "get", "/v1/gains", "What the model earns over each group.", dict[str, Gain], query=None
    ),
    _Operation("health", "get", "/healthz", "Whether the worker is alive.", dict[str, bool]),
    _Operation("readiness", "get", "/readyz", "Whether all its roles are at work.", Readiness),
]


@cache
def document() -> dict[str, Any]:
    definitions: dict[str, Any] = {}

    def content(kind: Any) -> dict[str, Any]:
        (schema,), used = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        definitions.update(used)
        return {"application/json": {"schema": schema}}

    def errors(*statuses: int) -> dict[str, Any]:
        reasons = {s: ", ".join(f"`{name}`" for name in STATUSES if STATUSES[name] == s) for s in statuses}
        return {str(s): {"description": text, "content": content(Error)} for s, text in reasons.items()}

    paths: dict[str, Any] = {}
    for name, method, path, summary, gives, takes, example, query in _OPERATIONS:
        responses = {"200": {"description": "Done.", "content": content(gives)}} | errors(403)
        operation: dict[str, Any] = {"operationId": name, "summary": summary, "responses": responses}
        if path in OPEN_PATHS:
            operation["security"] = []
        elif takes:
            body = content(takes | Annotated[GenericAlias(list, takes), Meta(max_length=limits.ITEMS)])
            body["application/json"]["example"] = example
            operation["requestBody"] = {"required": True, "content": body}
            responses |= errors(400, 401, 408, 409, 413, 415, 422, 429, 503)
        else:
            fields = msgspec.json.schema(query)["$defs"][query.__name__]["properties"] if query else {}
            operation["parameters"] = [{"name": n, "in": "query", "schema": s} for n, s in fields.items()]
            responses |= errors(401, 422, 429, 503)
        if gives is Readiness:
            responses["503"] = {"description": "Not ready.", "content": content(gives)}
        paths.setdefault(path, {})[method] = operation
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Decision engine",
            "version": version("decision-engine"),
            "description": "Each POST takes one message or a list. One bad message refuses the whole list.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": definitions,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "ENGINE_HTTP_TOKEN, if set."}
            },
        },
    }
