"""What `predictors()` gives: which attributes matter, who likes each action, and how well the model predicts."""

import math
from collections.abc import Mapping

from msgspec import Struct

from engine.core.catalogue import Catalogue
from engine.core.learning.personal.findings import Findings, State

_DETAILS: dict[State, str] = {
    "learning": "No attribute has shown a clear effect yet, so all customers are treated alike.",
    "in_use": "The personal model is in use.",
    "worse": "The personal model predicted the latest outcomes worse than no model, so it is not used for now.",
}


class Level(Struct, gc=False):
    """`lift` is what this level or range does to the odds of a positive, other things being equal."""

    level: str
    lift: float
    impressions: int
    positives: int


class Predictor(Struct):
    importance: float
    """Its share of all that the attributes explain."""
    auc: float | None
    """Of this attribute alone."""
    actions: dict[str, list[Level]]


class Accuracy(Struct):
    """Measured on examples before the model learned from them."""

    examples: int
    positives: int
    auc: float | None
    calibration: float | None


class ChannelPredictors(Struct):
    channel: str
    state: State
    detail: str
    trained_at: int
    examples: int
    positives: int
    attributes: dict[str, Predictor]
    """The most important first."""
    actions: dict[str, Accuracy]


def predictor_reports(findings: Mapping[int, Findings], catalogue: Catalogue) -> dict[str, ChannelPredictors]:
    """By channel name, given the findings by channel number."""
    return {
        name: _report(name, findings[channel.number], catalogue)
        for name, channel in catalogue.channels.items()
        if channel.number in findings
    }


def _report(channel: str, findings: Findings, catalogue: Catalogue) -> ChannelPredictors:
    (summary, arrays), attributes, actions = findings, {}, {}
    if arrays:
        names = [catalogue.actions[slot].action_id for slot in arrays["slots"].tolist()]
        tables = [
            arrays["lifts"].astype(float).round(3),
            *(arrays[n].round().astype(int) for n in ("impressions", "positives")),
        ]
        start = 0
        for attribute in summary.attributes:
            columns = (table[start : start + len(attribute.levels)].T.tolist() for table in tables)
            levels = {
                name: list(map(Level, attribute.levels, *own, strict=True))
                for name, *own in zip(names, *columns, strict=False)
            }
            attributes[attribute.name] = Predictor(attribute.importance, attribute.auc, levels)
            start += len(attribute.levels)
        for slot, examples, positives, *figures in arrays["checks"].tolist():
            known = (None if math.isnan(figure) else figure for figure in figures)
            actions[catalogue.actions[slot].action_id] = Accuracy(round(examples), round(positives), *known)
    return ChannelPredictors(
        channel=channel,
        state=summary.state,
        detail=_DETAILS[summary.state],
        trained_at=summary.trained_ms,
        examples=summary.examples,
        positives=summary.positives,
        attributes=dict(sorted(attributes.items(), key=lambda item: -item[1].importance)),
        actions=actions,
    )
