"""An export of Pega's adaptive model snapshots as actions; or of its history, as the actions that it names."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from engine.core.catalogue.settings import Settings
from engine.core.learning.maturity import reach_cap
from engine.core.messages import DIRECTIONS, Action, Prior, limits
from engine.errors import BadInput
from engine.files import cells, ids, names, times
from engine.files.pega.subjects import (
    COLUMNS,
    DETAILS,
    Directory,
    Subject,
    spellings,
    subject_of,
    subject_sql,
)
from engine.files.source import Source
from engine.files.table import Table, key

_COUNTS = ("Positives", "Negatives")
_SNAPSHOT = ("ModelID", *_COUNTS, "SnapshotTime")


class LeftOut(Struct):
    name: str | None
    model_id: str | None
    cause: str


class Models(Struct):
    snapshots: int
    actions: list[Action]
    """Whole definitions. One that is already in the catalogue has no status here, so a put keeps its own."""
    left_out: list[LeftOut]
    unused_columns: list[str]


class _Model(NamedTuple):
    subject: Subject
    counts: Prior | None


def read_models(
    source: Source, settings: Settings, directory: Directory, directions: Mapping[str, str]
) -> Models:
    """`directions` is for models that state none: by channel, or under the empty name for any."""
    wanted = {key(name) for own in (*COLUMNS, *_SNAPSHOT) for name in spellings(own)}
    wanted |= set(map(key, names.OUTCOME))
    table = Table(source, [spellings("Name")], lambda name: key(name) in wanted)
    is_history = bool(table.find(*names.OUTCOME)) and not table.find(*spellings("Positives"))
    found = _directed(table, _named(table) if is_history else _latest(table), directions)
    left_out = [LeftOut(s.name, s.model_id, cause) for s, _ in found if (cause := _unusable(s))]
    models = [model for model in found if not _unusable(model.subject)]
    if not models:
        causes = "; ".join(
            f"{count:,} {cause}" for cause, count in Counter(m.cause for m in left_out).items()
        )
        raise BadInput(f"{table.name} has no model that can be imported" + (causes and f": {causes}"))
    channels = _channels(models, directory)
    action_ids = _action_ids([model.subject for model in models], channels, directory)
    actions = {
        action_id: _action(action_id, channel, model, settings, directory)
        for action_id, channel, model in zip(action_ids, channels, models, strict=True)
    }
    unused = table.unused(table.find(*spellings(name)) for name in (*COLUMNS, *_SNAPSHOT))
    return Models(table.rows, [actions[name] for name in sorted(actions)], left_out, unused)


def _latest(table: Table) -> list[_Model]:
    model, positives, negatives, time = (table.column(*spellings(name)) for name in _SNAPSHOT)
    counts = [cells.number(table, column) for column in (positives, negatives)]
    time_ms = times.time_ms(table, time)
    for column, value in zip((positives, negatives, time), (*counts, time_ms), strict=True):
        table.refuse(column, f"coalesce({value}, -1) < 0", "is missing or below zero")
    newest_first = (
        f"PARTITION BY {ids.identifier(table, model)} ORDER BY {time_ms} DESC, {' + '.join(counts)} DESC, n"
    )
    query = f"""SELECT {subject_sql(table)}, {", ".join(counts)} FROM cells
        QUALIFY row_number() OVER ({newest_first}) = 1"""
    return [_Model(subject_of(texts), Prior(*own)) for texts, *own in _all(table, query)]


def _named(table: Table) -> list[_Model]:
    subjects = {
        subject_of(texts) for (texts,) in _all(table, f"SELECT DISTINCT {subject_sql(table)} FROM cells")
    }
    return [_Model(subject, None) for subject in sorted(subjects, key=str) if subject.name or subject.channel]


def _all(table: Table, query: str) -> list[tuple[Any, ...]]:
    rows = table.db.execute(f"{query} ORDER BY 1 LIMIT {limits.ACTIONS + 1}").fetchall()
    if len(rows) > limits.ACTIONS:
        raise BadInput(
            f"{table.name} has more than {limits.ACTIONS:,} models, which is all that a catalogue holds"
        )
    return rows


def _directed(table: Table, models: list[_Model], directions: Mapping[str, str]) -> list[_Model]:
    channels = {subject.channel for subject, _ in models if subject.direction not in DIRECTIONS}
    if unknown := sorted(directions.keys() - channels - {""}):
        raise BadInput(f"--direction: {table.name} has no model on channel {unknown[0]!r} that lacks one")

    def directed(subject: Subject) -> Subject:
        if subject.direction in DIRECTIONS:
            return subject
        return subject._replace(direction=directions.get(str(subject.channel), directions.get("")))

    return [_Model(directed(subject), counts) for subject, counts in models]


def _unusable(subject: Subject) -> str | None:
    if not subject.name or not subject.channel:
        return f"without a {'channel' if subject.name else 'name'}"
    if not subject.direction:
        return (
            f"without a direction: give --direction {subject.channel}=inbound or {subject.channel}=outbound"
        )
    return None


def _channels(models: list[_Model], directory: Directory) -> list[str]:
    """Pega lets a channel run both ways; here a channel has one direction."""
    known = {(action.channel, action.direction) for action in directory.actions.values()}
    ways = known | {(subject.channel, subject.direction) for subject, _ in models}

    def channel(name: str | None, direction: str | None) -> str:
        two_way = all((name, way) in ways for way in DIRECTIONS) or any(
            (f"{name}-{w}", w) in known for w in DIRECTIONS
        )
        return f"{name}-{direction}" if two_way and (name, direction) not in known else str(name)

    return [channel(subject.channel, subject.direction) for subject, _ in models]


def _action_ids(subjects: list[Subject], channels: list[str], directory: Directory) -> list[str]:
    """The action that a model already has; else channel/Name/Treatment, and whatever tells it from the others."""
    others = [(str(directory.actions[name].channel), own) for name, own in directory.noted.items()]
    everyone = [*zip(channels, subjects, strict=True), *others]
    made = [subject.short_id(channel) for channel, subject in everyone]
    for field in DETAILS:
        values = [getattr(subject, field) for _, subject in everyone]
        kinds = Counter(name for name, _ in set(zip(made, values, strict=True)))
        made = [
            f"{n}/{value}" if kinds[n] > 1 and value else n for n, value in zip(made, values, strict=True)
        ]
    matches = [directory.matches(subject) for subject in subjects]
    claims = Counter(name for own in matches for name in own)
    action_ids = []
    for subject, own, new in zip(subjects, matches, made, strict=False):
        # A row of history may fit several models' actions, and needs no new one then.
        same = [
            name
            for name in own
            if claims[name] == 1 or not subject.model_id or _is_of(directory, name, subject)
        ]
        action_ids.append(same[0] if same else new)
    return action_ids


def _is_of(directory: Directory, action_id: str, subject: Subject) -> bool:
    return action_id in directory.noted and directory.noted[action_id].model_id == subject.model_id


def _action(action_id: str, channel: str, model: _Model, settings: Settings, directory: Directory) -> Action:
    subject, counts = model
    about = {
        name: getattr(subject, name) for name in ("name", "treatment", *DETAILS) if getattr(subject, name)
    }
    # It arrives paused, since Pega's eligibility and contact rules do not come with it.
    action = new = Action(action_id, channel, str(subject.direction), "paused", metadata={"pega": about})
    if known := directory.actions.get(action_id):
        action = replace(known, status=None)
    if counts is None:
        return action
    earned = reach_cap(new, int(counts.positives), settings).reach
    return replace(action, prior=counts, min_reach=round(earned, 9) if new.direction == "outbound" else None)
