"""Attribute values of any type as 32-bit *keys*, so that no attribute needs a schema.

A key is a value's bits as a float32, arranged to sort as the values do. A boolean is 0 or 1, text is hashed to
a float beyond any real number, and a missing value is NaN. So numbers come first, then text, then what is missing.
"""

import math
import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from engine.core.arrays import strict_floats

Keys = NDArray[np.int32]
Customer = Mapping[str, object]
"""One request's predictors."""

_FIRST_TEXT, _TEXT_BITS = 2.0**100, 27
LOWEST = -(2**31)
OTHER_TEXT, MISSING = np.array([_FIRST_TEXT, np.nan], np.float32).view(np.int32).tolist()
_LABEL_LENGTH = 80
_NUMBERS: dict[object, float] = {}
"""What some recent texts, and `None`, stand for."""
_REMEMBERED_TEXTS = 1 << 14


def flattened(customers: Sequence[Customer]) -> Sequence[Customer]:
    """With names in lower case, and each item of a list as an attribute of its own, like `holds, gold`."""
    names = "".join(set[str]().union(*customers))
    if names == names.casefold() and list not in set(map(type, _values(customers))):
        return customers
    return list(map(_flat, customers))


def keys_of(customers: Sequence[Customer], names: Sequence[str]) -> Keys:
    """Customer by name, for flattened customers."""
    values = list(chain.from_iterable([map(own.get, names) for own in customers]))
    values = list(map(_NUMBERS.get, values, values, strict=False))
    try:
        numbers = strict_floats(values)
    except struct.error:  # some text is new
        numbers = strict_floats([value if type(value) is float else _number(value) for value in values])
    bits = np.maximum(np.minimum(numbers, 2.0**127), -(2.0**127)).astype(np.float32).view(np.int32)
    return _sorting(bits).reshape(len(customers), len(names))


def number_of(key: int) -> float:
    return float(_sorting(np.array([key], np.int32)).view(np.float32)[0])


def labels_of(customers: Sequence[Customer]) -> dict[int, str]:
    """The text behind each key that is not a number's."""
    texts = sorted({value[:_LABEL_LENGTH] for value in _values(customers) if type(value) is str})
    keys = keys_of([{"": text} for text in texts], [""]).ravel().tolist()
    return {key: text for key, text in zip(keys, texts, strict=True) if key > OTHER_TEXT}


def attribute_of(name: str) -> str:
    """The attribute that a flattened name came from. The setting `predictors` cannot name one with a comma."""
    return name.partition(",")[0]


def _values(customers: Sequence[Customer]) -> Iterable[object]:
    return chain.from_iterable([customer.values() for customer in customers])


def _flat(customer: Customer) -> Customer:
    flat: dict[str, object] = {}
    for name, value in customer.items():
        if isinstance(value, list):
            flat |= {f"{name}, {item[:_LABEL_LENGTH]}".casefold(): True for item in value}
        else:
            flat[name.casefold()] = value
    return flat


def _number(value: Any) -> float:
    if type(value) is int and abs(value) > sys.float_info.max:
        return math.nan
    if not (value is None or type(value) is str):
        return float(value)
    if (number := _NUMBERS.get(value)) is None:
        number = math.nan if value is None else _hashed(value[:_LABEL_LENGTH])
        if len(_NUMBERS) >= _REMEMBERED_TEXTS:
            _NUMBERS.clear()
        if len(value or "") <= _LABEL_LENGTH:
            _NUMBERS[value] = number
    return number


def _hashed(text: str) -> float:
    """Text that spells a number or a boolean is that value, so that a column may change its type."""
    text = {"false": "0", "true": "1"}.get(text.lower(), text)
    with suppress(ValueError):
        if abs(number := float(text)) < _FIRST_TEXT:
            return number
    key = OTHER_TEXT + 1 + (xxh3_64_intdigest(text.encode()) >> 64 - _TEXT_BITS)
    return float(np.int32(key).view(np.float32))


def _sorting(bits: Keys) -> Keys:
    """Negative floats sort backwards as integers. This mends that, and is its own inverse."""
    return bits ^ (bits >> 31 & np.int32(2**31 - 1))
