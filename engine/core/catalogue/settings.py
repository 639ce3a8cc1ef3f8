"""The shared settings: those that shape results, so that every worker must agree on them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from engine.core.catalogue import contact_limits
from engine.core.catalogue.contact_limits import ContactLimit
from engine.core.catalogue.groups import Shares
from engine.core.catalogue.predictors import read_predictors
from engine.core.messages import Duration, Share
from engine.core.messages.times import duration_ms, duration_text
from engine.errors import BadInput

PolicyName = Literal["adaptive", "thompson", "epsilon-greedy", "random"]
Sampler = Literal["scaled", "shifted"]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """Build one with `changed`, which checks the values and gives each one spelling."""

    policy: Annotated[PolicyName, Meta(description="How actions are chosen")] = "adaptive"
    sampler: Annotated[Sampler, Meta(description="How a request's scores are sampled")] = "scaled"
    greedy_share: Annotated[
        Share, Meta(description="How often epsilon-greedy takes the best observed rate")
    ] = 5 / 6
    maturity_floor: Annotated[Share, Meta(description="Reach of an outbound action with no positives")] = 0.02
    maturity_threshold: Annotated[
        int, Meta(ge=1, le=10**12, description="Positives at which an outbound action reaches everyone")
    ] = 200
    grace: Annotated[Duration, Meta(description="How long an id is remembered beyond its window")] = "4d"
    repeat_memory: Annotated[Duration, Meta(description="How long an outbound decision is remembered")] = (
        "30d"
    )
    control_share: Annotated[Share, Meta(description="Share of customers who get a random action")] = 0.0
    contact_limit: Annotated[
        str, Meta(description="Outbound contacts per customer and channel: none, 1/7d, or 1/7d,sms:2/30d")
    ] = "none"
    predictors: Annotated[
        str,
        Meta(description="Attributes to learn from: none, age,segment, all, or all,-gender"),
    ] = "none"
    total_contact_limit: Annotated[
        str, Meta(description="Contacts per customer over all outbound channels together: none, or 2/7d")
    ] = "none"
    attribution_grace: Annotated[
        Duration, Meta(description="How late a response without a request id may come, if longer than grace")
    ] = "14d"
    holdout_share: Annotated[Share, Meta(description="Share of customers who get no offer")] = 0.0
    baseline_share: Annotated[
        Share,
        Meta(description="Share of customers who get the request's baseline; 1 runs the engine in shadow"),
    ] = 0.0
    probability_share: Annotated[
        float,
        Meta(ge=0.05, le=1, description="Share of requests with scores or predictors that get a probability"),
    ] = 0.05

    @classmethod
    def first(cls, given: Mapping[str, object]) -> Settings:
        """The settings of a new engine, which has no channels yet."""
        settings = cls().changed(given)
        contact_limits.check_channels(settings.contact_limit, None)
        return settings

    def changed(self, changes: Mapping[str, object]) -> Settings:
        """These settings with `changes` applied. Values may be text, as typed on a command line."""
        values: dict[str, Any] = msgspec.structs.asdict(self)
        for given, value in changes.items():
            name = setting_name(given)
            if name not in values:
                raise BadInput(f"unknown setting {given!r}; the settings are {', '.join(values)}")
            if isinstance(value, str) and name in ("policy", "sampler"):
                value = value.lower().replace("_", "-")
            values[name] = getattr(Settings(), name) if value is None else value
        try:
            new = msgspec.convert(values, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"bad setting: {error}") from None
        if new.shares.model < 0:
            named = ", ".join(f"{group}_share={share:g}" for group, share in new.shares._asdict().items())
            raise BadInput(
                f"bad setting: groups never overlap, so their shares may add up to 1 at most: {named}"
            )
        return msgspec.structs.replace(
            new,
            grace=duration_text(new.grace_ms),
            repeat_memory=duration_text(new.repeat_memory_ms),
            contact_limit=contact_limits.merged("none", new.contact_limit),
            predictors=str(read_predictors(new.predictors)),
            total_contact_limit=contact_limits.total(new.total_contact_limit),
            attribution_grace=duration_text(duration_ms(new.attribution_grace, "attribution_grace")),
        )

    @property
    def shares(self) -> Shares:
        return Shares(self.control_share, self.holdout_share, self.baseline_share)

    @property
    def grace_ms(self) -> int:
        return duration_ms(self.grace, "grace")

    @property
    def attribution_grace_ms(self) -> int:
        return max(self.grace_ms, duration_ms(self.attribution_grace))

    @property
    def contact_memory_ms(self) -> int:
        """Contacts are kept with no limit too, so that one can be added."""
        texts = self.contact_limit, self.total_contact_limit
        return max(self.repeat_memory_ms, *map(contact_limits.longest_period_ms, texts))

    @property
    def total_limit(self) -> ContactLimit | None:
        return contact_limits.limit_of(self.total_contact_limit, "")

    @property
    def repeat_memory_ms(self) -> int:
        return duration_ms(self.repeat_memory, "repeat_memory")

    def contact_limit_of(self, channel: str) -> ContactLimit | None:
        return contact_limits.limit_of(self.contact_limit, channel)


def setting_name(given: str) -> str:
    return given.replace("-", "_").lower()
