"""What a history's words mean. There are few different ones, so each is looked up once, into a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from engine.core.messages import CheckedAction, limits
from engine.core.messages.times import duration_ms
from engine.errors import BadInput
from engine.files import cells
from engine.files.history.report import Meaning
from engine.files.pega.subjects import Directory, subject_of
from engine.files.table import Column, Table, some

_USUAL_OUTCOMES: dict[str, Meaning] = {
    **dict.fromkeys(cells.POSITIVE, "positive"),
    **dict.fromkeys(cells.NEGATIVE, "negative"),
    "impression": "impression",
}
_MOST_OUTCOMES = 1_000
_ALL_EMPTY = 20
"""From this many rows on, a column without one outcome is taken for the wrong column."""


class Labels(NamedTuple):
    actions: list[CheckedAction]
    unknown: list[str]
    several: list[str]
    """Actions that fit the same rows."""


def label_actions(table: Table, written: str, directory: Directory, *, is_pega: bool) -> Labels:
    """Makes the tables `labels` and `actions`. `written` is SQL for a list of the cells that name a row's action."""
    query = f"SELECT DISTINCT {written} FROM cells LIMIT {limits.ACTIONS + 1}"
    if len(distinct := table.db.execute(query).fetchall()) > limits.ACTIONS:
        raise BadInput(f"{table.name} names more than {limits.ACTIONS:,} actions: is the column right?")
    labels, by_standing = [], defaultdict[str | None, set[str]](set)
    for (texts,) in distinct:
        label, matches, standing = (_pega_action if is_pega else _own_action)(texts, directory)
        if not standing and len(matches) != 1:
            standing = "several_actions" if matches else "unknown_action"
        by_standing[standing].update(matches or [label])
        labels.append((texts, label if standing else matches[0], standing))
    _create(table, "labels", {"written": "VARCHAR[]", "label": "VARCHAR", "standing": "VARCHAR"}, labels)
    actions = [directory.actions[name] for name in sorted(by_standing[None])]
    rows = [(action.action_id, action.channel, duration_ms(action.response_window)) for action in actions]
    _create(table, "actions", {"action_id": "VARCHAR", "channel": "VARCHAR", "window_ms": "BIGINT"}, rows)
    return Labels(actions, sorted(by_standing["unknown_action"]), sorted(by_standing["several_actions"]))


def label_outcomes(table: Table, column: Column, named: Mapping[str, Meaning]) -> list[str]:
    """Makes the table `outcomes`, and returns the words whose meaning is not known."""
    word, given = f"lower(coalesce({cells.visible(column.sql)}, ''))", cells.unread(column, "NULL")
    query = f"SELECT {column.sql}, {word}, {word} != '' AND {given} FROM cells GROUP BY 1 ORDER BY count(*) DESC, 1"
    if len(found := table.db.execute(f"{query} LIMIT {_MOST_OUTCOMES + 1}").fetchall()) > _MOST_OUTCOMES:
        raise BadInput(f"{table.name}: column {column.name!r} has over {_MOST_OUTCOMES:,} different outcomes")
    if table.rows >= _ALL_EMPTY and not named and not any(given for *_, given in found):
        raise BadInput(
            f"{table.name}: column {column.name!r} is empty. If nobody responded, give --no-response ''"
        )
    if absent := sorted(named.keys() - {word for _, word, _ in found} - {""}):
        table.spelling.notify(f"No row has the outcome {some(absent)}.")
    empty = named.get("", "no-response")
    kinds = {
        cell: named.get(word, _USUAL_OUTCOMES.get(word.replace(",", ".")) if given else empty)
        for cell, word, given in found
    }
    _create(table, "outcomes", {"cell": "VARCHAR", "kind": "VARCHAR"}, list(kinds.items()))
    return [cell for cell, kind in kinds.items() if kind is None]


def _own_action(texts: list[str | None], directory: Directory) -> tuple[str, list[str], str | None]:
    label = texts[0] or ""
    known = [name for name in (label, label.removesuffix(".0")) if name in directory.actions]
    return label, known[:1], None if label else "no_action"


def _pega_action(texts: list[str | None], directory: Directory) -> tuple[str, list[str], str | None]:
    """Pega also logs outcomes that answer no offer, such as churn. They have neither name nor channel."""
    subject = subject_of(texts)
    standing = None if subject.name else "no_action" if subject.channel else "not_an_offer"
    return subject.short_id(subject.channel), directory.matches(subject), standing


def _create(table: Table, name: str, kinds: Mapping[str, str], rows: Sequence[tuple[Any, ...]]) -> None:
    """From one JSON text, since DuckDB takes Python's values slowly."""
    objects = [dict(zip(kinds, row, strict=True)) for row in rows]
    shape, values = (msgspec.json.encode(value).decode() for value in ([kinds], objects))
    query = f"CREATE TABLE {name} AS SELECT own.* FROM (SELECT unnest(from_json(?, '{shape}')) AS own)"
    table.db.execute(query, [values])
