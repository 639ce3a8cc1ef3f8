"""Refused messages: writing them down, and reading them back."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from confluent_kafka import Message

from engine.core.messages import codec, spellings
from engine.kafka.cluster import Cluster
from engine.kafka.reader import read_all
from engine.kafka.writer import Headers, Records

_KEY_BYTES, _VALUE_BYTES = 1 << 20, 7_000_000


class DeadLetter(NamedTuple):
    key: bytes | None
    value: bytes | None
    reason: str
    detail: str
    topic: str
    """With its prefix."""
    partition: int
    offset: int
    arrival_ms: int

    @classmethod
    def of(cls, message: Message) -> DeadLetter:
        headers: dict[str, Any] = dict(message.headers() or ())
        reason, detail, topic, *numbers = (headers.get(name, b"0").decode() for name in _HEADERS)
        return cls(message.key(), message.value(), reason, detail, topic, *map(int, numbers))

    def readable(self) -> dict[str, object]:
        return {
            name: value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
            for name, value in self._asdict().items()
        }

    def timed(self) -> bytes:
        """The value to send again. An event without a time gets that of its first arrival."""
        try:
            event = spellings.fields_of(codec.unframed(self.value or b""))
            spellings.respell(event, ("time", "request_id"))
        except ValueError, RecursionError:
            return self.value or b""
        # Without a request id, the time identifies the event, so it cannot be made up.
        if bytes(event.get("time", b"null")) != b"null" or bytes(event.get("request_id", b"null")) == b"null":
            return self.value or b""
        return codec.encode(event | {"time": self.arrival_ms})


_HEADERS = DeadLetter._fields[2:]


def records(letters: Iterable[DeadLetter]) -> Records:
    values, keys, headers = [], [], list[Headers]()
    for letter in letters:
        if len(letter.value or b"") > _VALUE_BYTES or len(letter.key or b"") > _KEY_BYTES:
            letter = letter._replace(detail=f"{letter.detail}; this copy is cut short")
        values.append(letter.value and letter.value[:_VALUE_BYTES])
        keys.append(letter.key and letter.key[:_KEY_BYTES])
        headers.append(
            [
                (name, str(text).encode(errors="replace"))
                for name, text in zip(_HEADERS, letter[2:], strict=True)
            ]
        )
    return Records("dead-letters", values, keys, headers)


def read(cluster: Cluster, last: int | None = None) -> Iterator[DeadLetter]:
    """Each dead letter once, though a crash may have written it twice."""
    seen: set[int] = set()
    for letter in map(DeadLetter.of, read_all(cluster, "dead-letters", last=last)):
        if (identity := hash(letter[4:])) not in seen:
            seen.add(identity)
            yield letter
