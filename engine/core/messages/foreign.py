"""Recognises the wrappers and encodings that producers often use by mistake, so that a refusal can name them."""

import re

from engine.core.messages.spellings import fields_of

_WRAPPERS = (
    ({"specversion"}, "a CloudEvents envelope: send only its `data`, as the binary content mode does"),
    (
        {"op", "after"},
        "a Debezium change event: send only its `after`, with the ExtractNewRecordState transform",
    ),
    ({"schema", "payload"}, "a Kafka Connect envelope: set value.converter.schemas.enable=false"),
)
_ENCODINGS = (
    (rb"Obj\x01", "an Avro container file"),
    (rb"\xc3\x01", "Avro in its single-object encoding"),
    (rb"\x03[\x00\x05].{16}", "in the AWS Glue Schema Registry's frame"),
    (rb"\x00{4}[0-9a-f]{32}", "in the Azure Schema Registry's frame"),
    (rb"\x00{5}.{4}", "in a registry's frame with an 8-byte schema id, such as Apicurio's"),
    (rb"\x00.{4}\s*[{\[]\s*[\"{\]}]", None),  # JSON in the frame that the engine reads
    (rb"\x00.{4}\x00", "Protobuf in the Schema Registry's frame"),
    (rb"\x00.{5}", "Avro or Protobuf in the Schema Registry's frame"),
    (rb"\x1f\x8b", "gzipped, though Kafka's own compression.type would do that"),
    (rb"\xff\xfe|\xfe\xff|\{\x00", "UTF-16 text"),
    (rb"\s*[{\[\"]", None),
    (rb"(?:\x0a|\x08).{0,257}[\x10\x12]", "binary, and looks like Protobuf"),
    (rb".{0,300}[\x00-\x08\x0e-\x1f]", "binary, such as Avro or Protobuf"),
)


def wrapper_of(value: bytes) -> str | None:
    """What a JSON object is, if it is a known envelope around a message."""
    try:
        names = fields_of(value).keys()
    except ValueError, RecursionError:
        return None
    return next((f"the message is {what}" for marks, what in _WRAPPERS if marks <= names), None)


def encoding_of(value: bytes) -> str | None:
    """What a value that is not JSON seems to be."""
    what = next((what for start, what in _ENCODINGS if re.match(start, value, re.DOTALL)), None)
    return what and f"the message is {what}: send UTF-8 JSON, bare or in Confluent's 5-byte frame"
