"""Writes the JSON Schemas and the AsyncAPI document in this folder: python schemas/generate.py"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from engine.core import messages
from engine.core.messages.spellings import EPOCH_TEXT


class Topic(NamedTuple):
    message: type[msgspec.Struct]
    incoming: bool
    notes: str
    key: str | None = None


_EVENTS = "Any key or none, and any partitioner. Aborted records are ignored."
TOPICS = {
    "actions": Topic(messages.Action, True, "The catalogue and its history: one partition, kept for ever."),
    "requests": Topic(messages.Request, True, _EVENTS),
    "impressions": Topic(messages.Impression, True, _EVENTS),
    "responses": Topic(messages.Response, True, _EVENTS),
    "suppressions": Topic(messages.Suppression, True, "Opt-outs: one partition, kept for ever."),
    "decisions": Topic(messages.Decision, False, "Transactional: read with read_committed.", "request_id"),
    "beliefs": Topic(messages.Belief, False, "Compacted. Read with read_committed.", "action_id"),
    "reach-caps": Topic(messages.ReachCap, False, "Compacted. Read with read_committed.", "action_id"),
}
_ON_ACTIONS = {
    "action-change": messages.ActionChange,
    "product": messages.Product,
    "product-change": messages.ProductChange,
}
_RESPONSE_SHAPES = [
    {
        "required": ["customer_id", *given],
        "properties": {"request_id": {"type": "null"}}
        | {name: {"not": {"type": "null"}} for name in ("customer_id", *given)},
    }
    for given in (("request_id", "action_id", "outcome"), ("action_id", "time"), ("product_id", "time"))
]
_DEAD_LETTER = {
    "summary": "A refused message, with its original key and bytes. It may repeat after a crash.",
    "contentType": "application/octet-stream",
    "headers": {
        "type": "object",
        "properties": {
            name: {"type": "string"} for name in ("reason", "detail", "topic", "partition", "offset")
        },
    },
}


def documents() -> dict[str, str]:
    """Each file's text, by name."""
    made = {f"{name[:-1]}.schema.json": _schema(topic.message) for name, topic in TOPICS.items()}
    made |= {f"{name}.schema.json": _schema(kind) for name, kind in _ON_ACTIONS.items()}
    made["asyncapi.json"] = _asyncapi()
    return {name: json.dumps(document, indent=2) + "\n" for name, document in made.items()}


def _schema(message: type[msgspec.Struct]) -> dict[str, Any]:
    """Draft 7, which AsyncAPI and schema registries both read."""
    _, definitions = msgspec.json.schema_components([message], ref_template="#/definitions/{name}")
    own = definitions.pop(message.__name__)
    if message is messages.Response:
        own["anyOf"] = _RESPONSE_SHAPES
    for field in own["properties"].values():
        if {"type": "string", "format": "date-time"} in field.get("anyOf", ()):
            field["anyOf"].append({"type": "string", "pattern": f"^{EPOCH_TEXT}$"})
    return {"$schema": "http://json-schema.org/draft-07/schema#", **own} | (
        {"definitions": definitions} if definitions else {}
    )


def _asyncapi() -> dict[str, Any]:
    channels, operations = {}, {}

    def add(name: str, incoming: bool, notes: str, message: dict[str, Any]) -> None:
        channels[name] = {
            "address": f"{{prefix}}.{name}",
            "description": notes,
            "parameters": {"prefix": {"description": "The engine's --prefix.", "default": "engine"}},
            "messages": {name[:-1]: message},
        }
        action = "receive" if incoming else "send"
        operations[f"{action}-{name}"] = {"action": action, "channel": {"$ref": f"#/channels/{name}"}}

    for name, topic in TOPICS.items():
        message = {"summary": topic.message.__doc__, "payload": {"$ref": f"./{name[:-1]}.schema.json"}}
        if topic.key:
            message["bindings"] = {"kafka": {"key": {"type": "string", "description": f"The {topic.key}."}}}
        add(name, topic.incoming, topic.notes, message)
    for name, kind in _ON_ACTIONS.items():
        payload = {"$ref": f"./{name}.schema.json"}
        channels["actions"]["messages"][name] = {"summary": kind.__doc__, "payload": payload}
    add("dead-letters", False, "Messages that were refused, and why.", _DEAD_LETTER)
    operations["receive-requests"]["reply"] = {"channel": {"$ref": "#/channels/decisions"}}
    return {
        "asyncapi": "3.0.0",
        "id": "urn:decision-engine",
        "info": {
            "title": "Decision engine",
            "version": version("decision-engine"),
            "description": "Values are UTF-8 JSON, with or without the Schema Registry frame.",
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "localhost:9092", "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
    }


if __name__ == "__main__":
    for file, text in documents().items():
        Path(__file__).with_name(file).write_text(text)
