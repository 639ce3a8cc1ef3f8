"""The `predictors` setting: `none`, `age,segment`, `all`, or `all,-gender,-postcode`."""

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

    def of(self, attributes: Attributes | None) -> dict[str, Attribute] | None:
        """Names match in any letter case, so that `-gender` cannot let `Gender` through."""
        all_but, names = self
        chosen = {
            name: value
            for name, value in (attributes or {}).items()
            if value is not None and (name.casefold() in names) != all_but
        }
        return chosen or None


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
