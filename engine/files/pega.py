"""An export of Pega's adaptive model snapshots, as actions."""

from collections import Counter
from typing import NamedTuple

from engine.core.maturity import reach_cap
from engine.core.messages import Action, Prior
from engine.core.settings import Settings
from engine.files import cells
from engine.files.source import Source
from engine.files.table import Table

_REQUIRED = ("ModelID", "Name", "Channel", "Direction", "Positives", "Negatives", "SnapshotTime")
_OPTIONAL = ("Issue", "Group", "Treatment", "ConfigurationName")


class Models(NamedTuple):
    actions: list[Action]
    snapshots: int


class _Model(NamedTuple):
    n: int
    model_id: str
    name: str
    channel: str
    direction: str
    positives: float
    negatives: float
    issue: str | None
    group: str | None
    treatment: str | None
    configuration: str | None


def read_models(source: Source, settings: Settings) -> Models:
    """An action for each model's latest snapshot: its counts as the prior, and the reach that they earn."""
    table = Table(source, [(name, f"py{name}") for name in _REQUIRED])
    *ids, direction, positives, negatives, time = (table.column(name, f"py{name}") for name in _REQUIRED)
    known = f"coalesce(lower({direction.sql}), '') IN ('inbound', 'outbound')"
    table.refuse(direction, f"NOT {known}", "is not Inbound or Outbound")
    counts = [cells.number(table, column) for column in (positives, negatives)]
    time_ms = cells.time_ms(table, time)
    for column, value in zip((positives, negatives, time), (*counts, time_ms), strict=True):
        table.refuse(column, f"coalesce({value}, -1) < 0", "is missing or below zero")
    optional = (table.find(name, f"py{name}") for name in _OPTIONAL)
    fields = [
        *(cells.identifier(table, column) for column in ids),
        f"lower({direction.sql})",
        *counts,
        *(f"nullif({column.sql}, 'NA')" if column else "NULL" for column in optional),
    ]
    newest_first = f"PARTITION BY {ids[0].sql} ORDER BY {time_ms} DESC, {' + '.join(counts)} DESC, n"
    query = f"SELECT n, {', '.join(fields)} FROM cells QUALIFY row_number() OVER ({newest_first}) = 1"
    models = [_Model(*row) for batch in table.batches(query) for row in batch]
    directions = Counter(channel for channel, _ in {(m.channel.lower(), m.direction) for m in models})
    # Pega lets a channel run both ways; here a channel has one direction.
    channels = [
        model.channel.lower() + (f"-{model.direction}" if directions[model.channel.lower()] > 1 else "")
        for model in models
    ]
    named = sorted(zip(_action_ids(models, channels), channels, models, strict=True))
    return Models([_action(*item, settings) for item in named], table.rows)


def _action_ids(models: list[_Model], channels: list[str]) -> list[str]:
    """channel/Name, then the treatment if there is one, then whatever else it takes to tell models apart."""
    names = [
        "/".join(filter(None, (channel, model.name, model.treatment)))
        for channel, model in zip(channels, models, strict=True)
    ]
    for field in ("group", "issue", "configuration", "model_id"):
        values = [getattr(model, field) for model in models]
        kinds = Counter(name for name, _ in set(zip(names, values, strict=True)))
        names = [
            f"{n}/{value}" if kinds[n] > 1 and value else n for n, value in zip(names, values, strict=True)
        ]
    return names


def _action(action_id: str, channel: str, model: _Model, settings: Settings) -> Action:
    earned = reach_cap(Action(action_id, channel, model.direction), int(model.positives), settings)
    about = ("model_id", "issue", "group", "name", "treatment", "configuration")
    return Action(
        action_id,
        channel,
        model.direction,
        prior=Prior(model.positives, model.negatives),
        min_reach=round(earned.reach, 9) if model.direction == "outbound" else None,
        metadata={"pega": {name: getattr(model, name) for name in about if getattr(model, name)}},
    )
