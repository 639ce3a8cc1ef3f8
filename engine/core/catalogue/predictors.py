"""The `predictors` setting: `none`, `age,segment`, `all`, or `all,-gender,-postcode`."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

from engine.core.messages import Attribute, Attributes, limits
from engine.errors import BadInput


class Predictors(NamedTuple):
    """The attributes that may be stored and learned from. One that is sent for a rule may be unlawful to target on."""

    all_but: bool
    names: frozenset[str]

    def __bool__(self) -> bool:
        return self.all_but or bool(self.names)

    def __str__(self) -> str:
        if self.all_but:
            return ",-".join(["all", *sorted(self.names)])
        return ",".join(sorted(self.names)) or "none"

    def has(self, name: str) -> bool:
        """Names match in any letter case. An exclusion takes any spelling, so `-post_code` keeps out `Post Code`."""
        return (
            letters_of(name) not in _letters_of_each(self.names)
            if self.all_but
            else name.casefold() in self.names
        )

    def of(self, attributes: Attributes | None) -> dict[str, Attribute] | None:
        if not attributes:
            return None
        names = _chosen(self, tuple(attributes)) if self.names else attributes if self.all_but else ()
        if len(names) == len(attributes) and None not in attributes.values():
            return attributes  # type: ignore[return-value]
        return {name: value for name in names if (value := attributes[name]) is not None} or None


def letters_of(name: str) -> str:
    """What is left of a name without letter case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold())) or name.casefold()


@lru_cache(maxsize=64)
def _letters_of_each(names: frozenset[str]) -> frozenset[str]:
    return frozenset(map(letters_of, names))


@lru_cache(maxsize=64)
def _chosen(predictors: Predictors, names: tuple[str, ...]) -> list[str]:
    """A producer's requests mostly have the same names."""
    return list(filter(predictors.has, names))


@lru_cache(maxsize=64)
def read_predictors(text: str) -> Predictors:
    names = {name for part in text.split(",") if (name := part.strip().casefold())}
    left_out = {name[1:].strip() for name in names if name.startswith("-")}
    named = {name for name in names if not name.startswith("-")}
    if len(names) > limits.ATTRIBUTES or len(text) > limits.ACTION_BYTES:
        raise BadInput(
            f"`predictors` takes up to {limits.ATTRIBUTES:,} names in {limits.ACTION_BYTES:,} characters"
        )
    if named == {"all"}:
        return Predictors(True, frozenset(left_out))
    if left_out or (named != {"none"} and (not named or named & {"all", "none"})):
        raise BadInput(f"`predictors` must be like none, age,segment, all or all,-gender, not {text[:80]!r}")
    return Predictors(False, frozenset(named - {"none"}))
