"""Attribute values of any type as 32-bit *keys*, so that no attribute needs a schema.

A key is a value's bits as a float32, arranged to sort as the values do. A boolean is 0 or 1, text is hashed to
a float beyond any real number, and a missing value is NaN. So numbers come first, then text, then what is missing.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Keys = NDArray[np.int32]
Customer = Mapping[str, object]
"""One request's predictors."""

_FIRST_TEXT, _TEXT_BITS = 2.0**100, 27
LOWEST = -(2**31)
OTHER_TEXT, MISSING = np.array([_FIRST_TEXT, np.nan], np.float32).view(np.int32).tolist()
_LABEL_LENGTH = 80


def flattened(customers: Sequence[Customer]) -> Sequence[Customer]:
    """With names in lower case, and each item of a list as an attribute of its own, like `holds, gold`."""
    names = "".join(set[str]().union(*customers))
    if names == names.casefold() and list not in set(map(type, _values(customers))):
        return customers
    return list(map(_flat, customers))


def keys_of(customers: Sequence[Customer], names: Sequence[str]) -> Keys:
    """Customer by name, for flattened customers."""
    values = [
        _hashed(v[:_LABEL_LENGTH]) if type(v) is str else v for own in customers for v in map(own.get, names)
    ]
    try:
        numbers = np.array(values, np.float64)
    except OverflowError:  # an integer of hundreds of digits
        numbers = np.array([v if type(v) is not int or abs(v) < _FIRST_TEXT else None for v in values], float)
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


@lru_cache(maxsize=1 << 14)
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
