"""A campaign's decisions, as a file of offers and as a summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

import msgspec

from engine.core.catalogue import Catalogue
from engine.core.messages import Belief, Decision
from engine.core.outbound.commitments import OPTED_OUT_SINCE
from engine.files.writer import ColumnType

OFFER_COLUMNS: dict[str, ColumnType] = {
    **dict.fromkeys(("request_id", "customer_id", "action_id"), "VARCHAR"),
    "rank": "BIGINT",
    "group": "VARCHAR",
    **dict.fromkeys(("propensity", "sampled_propensity", "priority", "score"), "DOUBLE"),
    "reason": "VARCHAR",
    "probability": "DOUBLE",
    "shadow": "VARCHAR",
}
_SIDE_COLUMNS: dict[str, ColumnType] = {
    "action_id": "VARCHAR",
    "propensity": "DOUBLE",
    "expected_value": "DOUBLE",
    "reason": "VARCHAR",
}
_PRESENT = "present_"
WHY_COLUMN: dict[str, ColumnType] = {"why": "VARCHAR"}


class OfferRow(msgspec.Struct, omit_defaults=True, gc=False):
    """One offer; or, for a customer who gets none, the reason."""

    request_id: str
    customer_id: str
    group: str
    action_id: str | None = None
    rank: int | None = None
    propensity: float | None = None
    sampled_propensity: float | None = None
    priority: float | None = None
    score: float | None = None
    probability: float | None = None
    reason: str | None = None
    shadow: str | None = None
    why: str | None = None


class Summary(msgspec.Struct):
    customers: int = 0
    offered: int = 0
    control: int = 0
    holdout: int = 0
    baseline: int = 0
    otherwise: int = 0
    """Of those in the baseline group, for whom the engine's own choice was another."""
    repeats: int = 0
    opted_out: int = 0
    """Repeats that have lost an offer to an opt-out."""
    by_action: Counter[str] = msgspec.field(default_factory=Counter)
    by_reason: Counter[str] = msgspec.field(default_factory=Counter)

    def add(self, decisions: Sequence[Decision]) -> None:
        self.customers += len(decisions)
        groups = Counter([decision.group for decision in decisions])
        self.control += groups["control"]
        self.holdout += groups["holdout"]
        if groups["baseline"]:
            self.baseline += groups["baseline"]
            served = (
                (d.shadow, d.actions[0].action_id if d.actions else None)
                for d in decisions
                if d.group == "baseline"
            )
            self.otherwise += sum(own != given for own, given in served)
        self.repeats += sum([decision.repeat for decision in decisions])
        self.opted_out += [decision.detail for decision in decisions].count(OPTED_OUT_SINCE)
        self.by_action.update([offer.action_id for decision in decisions for offer in decision.actions])
        self.by_reason.update([str(decision.reason) for decision in decisions if not decision.actions])
        self.offered = self.customers - self.by_reason.total()


class Forecast:
    """What a dry run under one catalogue expects: the offers' propensities, and those times their actions' values."""

    def __init__(self, catalogue: Catalogue, beliefs: Mapping[str, Belief]) -> None:
        self.summary, self.positives = Summary(), defaultdict[str, float](float)
        self._values = {action.action_id: action.value for action in catalogue.actions}
        self._known = {own.action_id for own in catalogue.actions if own.prior}
        self._known |= {name for name, belief in beliefs.items() if belief.impressions}

    def add(self, decisions: Sequence[Decision]) -> None:
        self.summary.add(decisions)
        for decision in decisions:
            for offer in decision.actions:
                self.positives[offer.action_id] += offer.propensity

    def value(self, action_id: str, positives: float) -> float:
        return positives * self._values.get(action_id, 0)

    @property
    def untried(self) -> list[str]:
        """The offered actions whose propensities rest on no impression and no prior."""
        return sorted(self.summary.by_action.keys() - self._known)

    def expected(self) -> dict[str, object]:
        value = sum(self.value(*own) for own in self.positives.items())
        return {
            "expected_positives": sum(self.positives.values()),
            "expected_value": value,
            "untried": self.untried,
        }

    def side(self, row: OfferRow | None, prefix: str) -> dict[str, object]:
        if row is None:
            return {}
        value = self.value(row.action_id, row.propensity or 0) if row.action_id else None
        cells = row.action_id, row.propensity, value, row.reason
        return {prefix + name: cell for name, cell in zip(_SIDE_COLUMNS, cells, strict=True)}


def offer_rows(decisions: Iterable[Decision]) -> list[OfferRow]:
    """Nothing here differs between a decision and its repeat, so a rerun writes the same file, but for opt-outs."""
    rows = []
    for d in decisions:
        why = None if d.excluded is None else d.reasons() or None
        if not d.actions:
            rows.append(
                OfferRow(d.request_id, d.customer_id, d.group, reason=d.reason, shadow=d.shadow, why=why)
            )
        for rank, o in enumerate(d.actions, 1):
            figures = o.propensity, o.sampled_propensity, o.priority, o.score, o.probability
            rows.append(
                OfferRow(
                    d.request_id, d.customer_id, d.group, o.action_id, rank, *figures, None, d.shadow, why
                )
            )
    return rows


def forecast_columns(*, compared: bool) -> dict[str, ColumnType]:
    """There is no request id, so that nobody takes the file for offers that were made."""
    present = {_PRESENT + name: kind for name, kind in _SIDE_COLUMNS.items()} if compared else {}
    return {"customer_id": "VARCHAR", "group": "VARCHAR", "rank": "BIGINT", **_SIDE_COLUMNS, **present}


def forecast_rows(
    forecasts: Sequence[Forecast], runs: Sequence[list[Decision]]
) -> Iterator[dict[str, object]]:
    """The first run's offers, and beside them those of the present catalogue's run if there is one."""
    for decisions in zip(*runs, strict=True):
        for rank, sides in enumerate(zip_longest(*(offer_rows([own]) for own in decisions)), 1):
            row = {"customer_id": decisions[0].customer_id, "group": decisions[0].group, "rank": rank}
            row["why"] = sides[0] and sides[0].why
            for forecast, side, prefix in zip(forecasts, sides, ("", _PRESENT), strict=False):
                row |= forecast.side(side, prefix)
            yield row
