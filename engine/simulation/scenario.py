"""A scenario: the TOML description of a made-up world. `docs/reference/simulating.md` explains each field."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from engine.core.catalogue.settings import PolicyName, Settings
from engine.core.messages import Amount, Duration, Id, Prior, Scalar, Share, limits
from engine.core.messages.times import DAY_MS, duration_ms
from engine.errors import BadInput

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}

_MAX_STEPS = 100_000
_MAX_CELLS = 5_000_000
_MAX_FILE_BYTES = 4_000_000
_MAX_YEARS = 100
_MAX_SEGMENTS = 100
_MAX_NUMBER = 10**15

Step = Annotated[int, Meta(ge=-_MAX_STEPS, le=_MAX_STEPS)]
Steps = Annotated[int, Meta(ge=1, le=_MAX_STEPS)]
Sigma = Annotated[float, Meta(ge=0, le=5)]
Volume = Annotated[int, Meta(ge=0, le=1_000_000)]
Name = Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)]
Lifts = dict[str, Annotated[float, Meta(ge=0, le=1_000)]]
"""By segment, what an action's rate is multiplied by. It is 1 for a segment that is left out."""


class Range(Struct, forbid_unknown_fields=True, frozen=True):
    """Any number from `low` to `high`: a whole one, if both are."""

    low: int | float
    high: int | float


Trait = Scalar | Annotated[list[Scalar], Meta(min_length=1)] | Range
"""An attribute's value, or the list or range from which each customer draws one."""


class Segment(Struct, forbid_unknown_fields=True, frozen=True):
    """Customers who respond alike."""

    name: Name
    share: Annotated[float, Meta(gt=0, le=1e12)] = 1.0
    """Relative to the other segments' shares."""
    attributes: dict[Name, Trait] | None = None
    """Without any, the engine is told the segment's name, as the attribute `segment`."""


class Delay(Struct, forbid_unknown_fields=True, frozen=True):
    """A log-normal wait for each positive, cut off at the response window."""

    median: Duration = "0s"
    sigma: Sigma = 1.0


class Change(Struct, forbid_unknown_fields=True, frozen=True):
    step: Annotated[int, Meta(ge=0, le=_MAX_STEPS)]
    rate: Share | None = None
    lifts: Lifts | None = None


class Record(Struct, forbid_unknown_fields=True, frozen=True):
    """What an action had gathered before the first step."""

    impressions: Volume
    positives: Volume


class Actions(Struct, forbid_unknown_fields=True, frozen=True):
    """One action, or `count` of a kind."""

    action_id: Id
    rate: Share
    spread: Sigma = 0.0
    lifts: Lifts = {}
    lift_spread: Sigma = 0.0
    count: Annotated[int, Meta(ge=1, le=10_000)] = 1
    value: Amount = 1.0
    prior: Prior | None = None
    starts: Step = 0
    every: Annotated[int, Meta(ge=0, le=_MAX_STEPS)] = 0
    lasts: Steps = 2 * _MAX_STEPS
    changes: list[Change] = []
    delay: Delay | None = None
    history: Record | None = None

    @property
    def names(self) -> list[str]:
        if self.count == 1:
            return [str(self.action_id)]
        return [f"{self.action_id}-{number + 1}" for number in range(self.count)]


class Swing(Struct, forbid_unknown_fields=True, frozen=True):
    """A movement of the logarithm of a rate."""

    size: Sigma
    steps: Steps


class Drift(Struct, forbid_unknown_fields=True, frozen=True):
    redraw_every: Steps | None = None
    half_life: Steps | None = None
    season: Swing | None = None
    tide: Swing | None = None
    walk: Swing | None = None


class Scenario(Struct, forbid_unknown_fields=True, frozen=True):
    steps: Steps
    requests: Volume | Annotated[list[Volume], Meta(min_length=1)]
    actions: Annotated[list[Actions], Meta(min_length=1)]
    description: str = ""
    step: Duration = "1h"
    direction: Literal["inbound", "outbound"] = "inbound"
    response_window: Duration | None = None
    delay: Delay = Delay()
    reporting_lag: Duration = "0s"
    drift: Drift = Drift()
    segments: Annotated[list[Segment], Meta(min_length=1, max_length=_MAX_SEGMENTS)] = msgspec.field(
        default_factory=lambda: [Segment("everyone", attributes={})]
    )
    attributes: dict[Name, Trait] = {}
    policies: Annotated[list[PolicyName], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: ["adaptive", "thompson", "epsilon-greedy"]
    )
    runs: Annotated[int, Meta(ge=1, le=10_000)] = 5
    settings: dict[str, Any] = {}

    @property
    def names(self) -> list[str]:
        return [name for kind in self.actions for name in kind.names]

    @property
    def step_ms(self) -> int:
        return duration_ms(self.step, "step")

    @property
    def window_ms(self) -> int:
        default = "1h" if self.direction == "inbound" else "7d"
        return duration_ms(self.response_window or default, "response_window")

    @property
    def lag_ms(self) -> int:
        return duration_ms(self.reporting_lag, "reporting_lag")

    @property
    def has_attributes(self) -> bool:
        return any(map(self.attributes_of, self.segments))

    def attributes_of(self, segment: Segment) -> dict[str, Trait]:
        own: dict[str, Trait] = {"segment": segment.name}
        return self.attributes | (own if segment.attributes is None else segment.attributes)


def load(name: str) -> Scenario:
    """A built-in scenario, or the one in the file of that name."""
    path = BUILT_IN.get(name, Path(name))
    if not path.is_file():
        raise BadInput(f"{name!r} is neither a file nor a built-in scenario; `engine simulate` lists those")
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BadInput(f"a scenario may have {_MAX_FILE_BYTES:,} bytes at most")
        return checked(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{name}: not UTF-8 TOML: {error}") from None
    except (BadInput, msgspec.ValidationError) as error:
        raise BadInput(f"{name}: {error}") from None


def checked(fields: dict[str, Any]) -> Scenario:
    scenario = msgspec.convert(fields, Scenario)
    if not scenario.step_ms or not scenario.window_ms:
        raise BadInput("`step` and `response_window` must be longer than zero")
    if scenario.steps * scenario.step_ms + scenario.lag_ms > _MAX_YEARS * 365 * DAY_MS:
        raise BadInput(f"`steps` x `step` is more than {_MAX_YEARS} years")
    if scenario.steps * sum(kind.count for kind in scenario.actions) * len(scenario.segments) > _MAX_CELLS:
        raise BadInput(f"`steps` x actions x segments is more than {_MAX_CELLS:,}; use fewer, longer steps")
    if len(set(scenario.names)) < len(scenario.names):
        raise BadInput("two actions have the same `action_id`")
    if scenario.drift.redraw_every and not any(kind.spread or kind.lift_spread for kind in scenario.actions):
        raise BadInput(
            "`drift.redraw_every` changes nothing unless some action has a `spread` or `lift_spread`"
        )
    if "policy" in scenario.settings:
        raise BadInput("name the policies in `policies`, not in `settings`")
    Settings().changed(scenario.settings)
    for kind in scenario.actions:
        about = f"action {kind.action_id!r}"
        if duration_ms((kind.delay or scenario.delay).median, "delay.median") > scenario.window_ms:
            raise BadInput(f"{about}: `delay.median` is longer than `response_window`")
        if kind.history and kind.history.positives > kind.history.impressions:
            raise BadInput(f"{about}: `history` has more positives than impressions")
        if max([kind.starts, *(change.step for change in kind.changes)]) >= scenario.steps:
            raise BadInput(f"{about} starts or changes after the last step, which is {scenario.steps - 1}")
        _check_tastes(kind, [segment.name for segment in scenario.segments])
    _check_customers(scenario)
    return scenario


def _check_tastes(kind: Actions, segments: list[str]) -> None:
    about = f"action {kind.action_id!r}"
    if any(change.rate is None and change.lifts is None for change in kind.changes):
        raise BadInput(f"{about}: each of `changes` needs a `rate` or `lifts`")
    named = [
        name for lifts in (kind.lifts, *(change.lifts for change in kind.changes)) for name in lifts or ()
    ]
    if (named or kind.lift_spread) and len(segments) < 2:
        raise BadInput(f"{about}: `lifts` and `lift_spread` need at least two `[[segments]]`")
    for name in named:
        if name not in segments:
            raise BadInput(f"{about}: `lifts` names {name!r}, but the segments are {', '.join(segments)}")


def _check_customers(scenario: Scenario) -> None:
    if len({segment.name for segment in scenario.segments}) < len(scenario.segments):
        raise BadInput("two segments have the same `name`")
    customers = max(scenario.requests) if isinstance(scenario.requests, list) else scenario.requests
    for traits in map(scenario.attributes_of, scenario.segments):
        if len(traits) > limits.ATTRIBUTES:
            raise BadInput(f"a customer may have {limits.ATTRIBUTES:,} attributes at most")
        if customers * len(traits) > _MAX_CELLS:
            raise BadInput(f"`requests` x attributes is more than {_MAX_CELLS:,}; use more, smaller steps")
        for name, trait in traits.items():
            _check_trait(name, trait)


def _check_trait(name: str, trait: Trait) -> None:
    values = trait if isinstance(trait, list) else [trait]
    for value in (trait.low, trait.high) if isinstance(trait, Range) else values:
        if isinstance(value, int | float) and (abs(value) > _MAX_NUMBER or math.isnan(value)):
            raise BadInput(f"attribute {name!r}: a number must lie within ±{_MAX_NUMBER:.0e}")
    if isinstance(trait, Range) and trait.low > trait.high:
        raise BadInput(f"attribute {name!r}: `low` is above `high`")
