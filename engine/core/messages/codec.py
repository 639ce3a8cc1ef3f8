"""Bytes to typed messages and back. Every way into the engine passes through here."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from engine.core.messages import foreign, limits, spellings
from engine.core.messages.refusals import BadItem, Refusal, Refused
from engine.errors import BadInput

_FRAME_BYTES = 5
"""The Schema Registry frame: a zero byte and a schema id."""
_INTEGER_IDS = range(1 - 10 ** (limits.ID_LENGTH - 1), 10**limits.ID_LENGTH)


class Decoded[M: msgspec.Struct](NamedTuple):
    """The good messages of a batch, each one's place in it, and the refused rest."""

    messages: list[M]
    items: Sequence[int]
    refusals: list[Refusal]


def decode[M: msgspec.Struct](
    kind: type[M], values: Sequence[bytes], max_bytes: int = limits.MESSAGE_BYTES, *, respell: bool = True
) -> Decoded[M]:
    """Decode each value on its own, so that a bad one harms no other."""
    refusals: list[Refusal] = []
    messages: list[M] = []
    readable = values
    if values and max(map(len, values)) > max_bytes:
        readable = [value if len(value) <= max_bytes else b"" for value in values]
    # A batch moves on to a slower reader, which takes more, when one fails.
    rest, read, slower = iter(readable), _reader(kind), [_unframing, _respelling][: None if respell else 1]
    while True:
        try:
            # `extend` keeps what it took before an error, and `rest` goes on after the bad value.
            messages.extend(map(read, rest))
            break
        except (ValueError, RecursionError) as error:
            item = len(messages) + len(refusals)
            if slower:
                rest, read = iter(readable[item:]), slower.pop(0)(kind, readable[item] if respell else b"")
            else:
                refusals.append(_explained(error, values[item], max_bytes).at(item))
    refused = {refusal.item for refusal in refusals}
    everything = range(len(values))
    return Decoded(messages, [i for i in everything if i not in refused] if refused else everything, refusals)


def encode_items(kind: str, items: Iterable[object]) -> list[bytes]:
    """A Python caller's mappings or typed messages as JSON, to be checked like any other message."""
    if isinstance(items, dict | msgspec.Struct | str | bytes):
        raise BadInput(f"{kind} must be a list of messages; put a single one in a list")
    values: list[bytes] = []
    try:
        for item in items:
            value = encode(item)
            # JSON has no NaN: it would be written as null, which means absent. `find` is quicker than `in`.
            if value.find(b"null") >= 0 and not all(map(math.isfinite, _floats(item))):
                raise TypeError("numbers must be finite")
            values.append(value)
    except (TypeError, UnicodeError, RecursionError, OverflowError) as error:
        raise BadItem(kind, [Refused("invalid", str(error)).at(len(values))]) from None
    return values


def encode_each(messages: Sequence[object]) -> list[bytes]:
    """Quicker than one `encode` each, which grows a new buffer every time."""
    return _encoder.encode_lines(messages).split(b"\n")[:-1]


def unframed(value: bytes) -> bytes:
    return value[_FRAME_BYTES:] if value.startswith(b"\0") else value


def word(text: str, words: tuple[str, ...], field: str) -> str:
    """The enumeration value that `text` spells, in any letter case."""
    if (lower := text.lower()) not in words:
        raise Refused("invalid", f"`{field}` must be one of {', '.join(words)}, not {text[:40]!r}")
    return lower


def check_nesting(metadata: object) -> None:
    level = [metadata]
    for _ in range(limits.NESTING + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    raise Refused("too_deep", f"`metadata` is nested more than {limits.NESTING} levels deep")


def id_text(name: str | int, field: str) -> str:
    """An id as text. The decoder has checked the length of one that was text already."""
    if isinstance(name, int) and name not in _INTEGER_IDS:
        raise Refused("invalid", f"`{field}` has an id of more than {limits.ID_LENGTH} characters")
    return str(name)


@lru_cache(maxsize=64)
def _reader(kind: type[msgspec.Struct], ignored: tuple[str, ...] = ()) -> Callable[[bytes], Any]:
    """Takes the message's own fields as they are usually spelled, and the `ignored` ones, but no other."""
    if kind.__struct_config__.forbid_unknown_fields:
        return msgspec.json.Decoder(kind).decode
    names = {f"ignored_{number}": name for number, name in enumerate(ignored)}
    fields = [(name, msgspec.Raw, None) for name in names]
    exact = msgspec.defstruct(kind.__name__, fields, bases=(kind,), rename=names, forbid_unknown_fields=True)
    return msgspec.json.Decoder(exact).decode


def _unframing[M: msgspec.Struct](kind: type[M], sample: bytes) -> Callable[[bytes], M]:
    """Also takes frames, and the producer's own fields that the sample has, since its batch is likely to be alike."""
    try:
        read = _reader(kind, spellings.foreign(spellings.fields_of(unframed(sample)), kind.__struct_fields__))
    except ValueError, RecursionError:
        read = _reader(kind)
    return lambda value: read(unframed(value))


def _respelling[M: msgspec.Struct](kind: type[M], _: bytes) -> Callable[[bytes], M]:
    read = msgspec.json.Decoder(kind).decode

    def read_respelled(value: bytes) -> M:
        try:
            fields = spellings.fields_of(value := unframed(value))
        except ValueError, RecursionError:
            return read(value)  # which names the first fault
        return read(encode(fields) if spellings.respell(fields, kind.__struct_fields__) else value)

    return read_respelled


def _explained(error: Exception, value: bytes, max_bytes: int) -> Refused:
    if len(value) > max_bytes:
        return Refused("too_large", f"the message has {len(value):,} bytes; the limit is {max_bytes:,}")
    if isinstance(error, RecursionError):
        return Refused("too_deep", f"the message is nested more than {limits.NESTING} levels deep")
    if isinstance(error, Refused):
        return error
    if encoding := foreign.encoding_of(value):
        return Refused("not_json", encoding)
    if isinstance(error, msgspec.ValidationError):
        return Refused("invalid", foreign.wrapper_of(unframed(value)) or str(error))
    return Refused("not_json", f"not UTF-8 JSON: {error}" if value else "the message is empty")


def _floats(item: object) -> Iterator[float]:
    if isinstance(item, msgspec.Struct):
        item = msgspec.structs.astuple(item)
    elif isinstance(item, dict | Mapping):
        item = list(item.values())
    elif hasattr(item, "tolist"):
        item = item.tolist()
    if isinstance(item, float):
        yield item
    elif isinstance(item, list | tuple):
        for child in item:
            if child is not None and type(child) not in (str, int):
                yield from _floats(child)


def _plain(item: Any) -> object:
    """numpy values and mappings other than dict, which callers often hold."""
    if isinstance(item, Mapping):
        return dict(item)
    if hasattr(item, "tolist"):
        return item.tolist()
    raise TypeError(f"a {type(item).__name__} cannot be written as JSON")


_encoder = msgspec.json.Encoder(enc_hook=_plain)
encode = _encoder.encode
