"""Messages from a file: JSON, JSON Lines, or a table with a column for each field."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

import msgspec

from engine.core.catalogue.predictors import Predictors
from engine.core.counting.responses import near_request_id
from engine.core.messages import Action, CheckedAction, Impression, Request, Response, Suppression
from engine.core.messages.refusals import Refusal
from engine.errors import BadInput
from engine.files import cells, ids, names, times
from engine.files.attributes import Rules, attribute, rules_by_attribute, rules_of_channels
from engine.files.headers import Headers
from engine.files.predictors import NO_PREDICTORS, PredictorColumns, Reason
from engine.files.profiles import Rows
from engine.files.source import Source, Spelling
from engine.files.table import Column, Table, key

InputTopic = Literal["actions", "requests", "impressions", "responses", "suppressions"]
Reading = Callable[[Table, Column], str]

_TYPES: dict[str, type[msgspec.Struct]] = {
    "actions": Action,
    "requests": Request,
    "impressions": Impression,
    "responses": Response,
    "suppressions": Suppression,
}
_NEEDED = {"actions": (names.ACTION + names.PRODUCT,), "responses": (names.CUSTOMER,)}
"""The columns of the topics whose messages come in two shapes. Other topics need their required fields."""
_BATCH = 10_000


class Chunk(NamedTuple):
    values: list[bytes]
    places: list[int]


def _outcome(table: Table, column: Column) -> str:
    value = cells.outcome(table, column)
    table.refuse(column, f"{value} IS NULL", "is empty: leave out the rows that have no response")
    return f"CASE WHEN {value} THEN 'positive' ELSE 'negative' END"


def _response_time(table: Table, column: Column) -> str:
    """Without a request id, a bare date stands for the end of its day."""
    request = table.find(*names.of("request_id"))
    loose = f"({ids.identifier(table, request, required=False)}) IS NULL" if request else "true"
    return (
        f"CASE WHEN {loose} THEN {times.end_of_day_ms(table, column)} ELSE {times.time_ms(table, column)} END"
    )


def _json_or_text(table: Table, column: Column) -> str:
    return f"CASE WHEN json_valid({column.sql}) THEN {column.sql}::JSON ELSE to_json({column.sql}) END"


_READINGS: dict[str, Reading] = {
    "request_id": ids.identifier,
    "customer_id": ids.customer,
    **dict.fromkeys(("action_id", "channel"), ids.name),
    **dict.fromkeys(("product_id", "baseline", "channel?", "action_id?"), partial(ids.name, required=False)),
    **dict.fromkeys(("response_id", "request_id?"), partial(ids.identifier, required=False)),
    "outcome": _outcome,
    "until": times.end_of_day_ms,
    "time?": _response_time,
    "candidates": cells.id_list,
    **dict.fromkeys(("time", "expires_at", "starts_at", "ends_at"), times.time_ms),
    **dict.fromkeys(("score", "min_reach", "min_propensity"), cells.share),
    **dict.fromkeys(("value", "weight", "prior.positives", "prior.negatives"), cells.number),
    **dict.fromkeys(("limit", "position", "budget.max"), cells.whole_number),
    **dict.fromkeys(("eligibility", "scores", "attributes", "prior", "budget"), cells.json),
    **dict.fromkeys(("suppress", "suppress.after_ignored"), cells.json),
    **dict.fromkeys(("explain", "lifted", "attribution", "undated"), cells.boolean),
    "metadata": _json_or_text,
}
"""With `?`, a field as it is read where it may be empty, or where a response has no request id."""
_PARTS = {
    "prior": ("positives", "negatives"),
    "budget": ("max", "period"),
    "suppress": ("after_positive", "after_ignored"),
}
"""Objects with fixed fields, which a table may spell as `prior.positives`."""


class Messages:
    """A file's messages as JSON values, in batches. It can be read twice: once to check, once to send."""

    def __init__(
        self,
        source: Source,
        topic: InputTopic,
        actions: Iterable[CheckedAction] = (),
        predictors: Predictors = NO_PREDICTORS,
    ) -> None:
        """The rules of `actions`, and the `predictors`, say which of a table's columns are attributes."""
        self._source, self.topic, self.notify = source, topic, source.spelling.notify
        self._table: Table | None = None
        self.skipped = 0
        """Rows of a campaign's file that hold no offer, and so are no impression."""
        self.unused_columns: list[str] = []
        self.predictors: list[str] = []
        self.left_out: dict[str, Reason] = {}
        self._chosen: PredictorColumns | None = None
        strict = topic in ("actions", "requests", "suppressions")
        # Where unknown fields are refused, JSON can go as it is. Elsewhere, one named `date` would be lost.
        if strict and source.is_json:
            if replace(source.spelling, encoding=None, notify=Spelling.notify) != Spelling():
                raise BadInput(
                    f"{source.name} is JSON, and {topic} in JSON are sent as they are: "
                    "leave out --timezone, --dates, --decimal and --literal"
                )
            return
        fields = msgspec.structs.fields(_TYPES[topic])
        table = self._table = Table(
            source, _NEEDED.get(topic) or [names.of(own.name) for own in fields if own.required]
        )
        reason = table.find("reason") if topic == "impressions" else None
        if reason:
            no_offer = f"{ids.name(table, table.column(*names.ACTION), required=False)} IS NULL"
            [self.skipped] = table.one(
                f"DELETE FROM cells WHERE {no_offer} AND {cells.text(table, reason)} NOT NULL"
            )
        columns = {field.name: _column(table, topic, field.name) for field in fields}
        values, used = _fields(table, columns, _lenient(table, topic, columns))
        if "attributes" in columns:
            used |= self._add_attributes(table, values, used, list(actions), predictors)
        if strict and (unknown := [column.name for column in table.columns if column not in used]):
            raise BadInput(
                f"{table.name}: column {unknown[0]!r} is not a field. Remove it, or check its spelling: "
                f"the fields are {', '.join(columns)}"
            )
        self.unused_columns = table.unused([*used, reason])
        self._values = values

    def __iter__(self) -> Iterator[Chunk]:
        if self._table:
            if self._chosen:
                batches = self._chosen.batches(self._values, None, _BATCH)
            else:
                message = cells.json_object(self._values)
                batches = self._table.batches(f"SELECT encode({message}::VARCHAR), n FROM cells", _BATCH)
            for rows in batches:
                yield Chunk([row[0] for row in rows], [row[1] for row in rows])
            return
        found = self._json()
        while items := list(islice(found, _BATCH)):
            yield Chunk([value for _, value in items], [place for place, _ in items])

    def refused(self, batch: Chunk, refusals: list[Refusal]) -> BadInput:
        first = min(refusals)
        n = batch.places[first.item]
        place = self._table.place(n) if self._table else f"{self._source.name}, {self._unit} {n}"
        return BadInput(f"{place}: {first.reason}: {first.detail}. Nothing was sent.")

    def _add_attributes(
        self,
        table: Table,
        values: dict[str, str],
        used: set[Column],
        actions: list[CheckedAction],
        setting: Predictors,
    ) -> set[Column]:
        """Adds them to `values`, and returns the columns that it took, or left out for a reason."""
        free = [column for column in table.columns if column not in used]
        rules = _rules(table, self.topic, actions)
        tested = Headers(table, free).find_all(rules) if self.topic == "requests" else None
        checked = {name: attribute(table, column, rules[name]) for name, column in (tested or {}).items()}
        rows = Rows(customer=table.column(*names.CUSTOMER).sql)
        if tested is None and setting.all_but and (outcome := table.find(*names.OUTCOME)):
            rows = rows._replace(
                positive=f"coalesce({cells.either(outcome.sql, cells.POSITIVE, cells.NEGATIVE)}, false)"
            )
        chosen = self._chosen = PredictorColumns(table, setting, free, rules, tested)
        chosen.read(rows, messages=True)
        if attributes := _object_or_null(checked):
            whole = values.get("attributes", "NULL")
            values["attributes"] = f"coalesce(json_merge_patch({whole}, {attributes}), {whole})"
        self.predictors, self.left_out = chosen.names, chosen.left_out
        return chosen.columns | set((tested or {}).values())

    def _json(self) -> Iterator[tuple[int, bytes]]:
        with self._source.text() as text:
            first = next(filter(str.strip, text)).strip()
            lines = first.startswith("{") and first != "{" and not first.endswith((",", "[", "{", ":"))
            self._unit = "line" if lines else "item"
            text.seek(0)
            if lines:
                yield from ((n, value.encode()) for n, line in enumerate(text, 1) if (value := line.strip()))
                return
            whole = text.read().encode()
        try:
            items = msgspec.json.decode(whole if first[0] == "[" else b"[%b]" % whole, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            at = re.search(r"\(byte (\d+)\)", str(error))
            line = whole.count(b"\n", 0, int(at[1]) if at else None) + 1
            raise BadInput(f"{self._source.name}, line {line}: {error}") from None
        yield from enumerate(map(bytes, items), 1)


def _object_or_null(fields: dict[str, str]) -> str | None:
    given = " OR ".join(f"({value}) IS NOT NULL" for value in fields.values())
    return f"CASE WHEN {given} THEN {cells.json_object(fields)} END" if fields else None


def _column(table: Table, topic: InputTopic, field: str) -> Column | None:
    if field == "time" and topic == "impressions":
        return names.impression_time(table)
    if field == "time" and topic == "responses":
        return names.response_time(table, rows_are_responses=True)
    return table.find(*names.of(field))


def _rules(table: Table, topic: InputTopic, actions: list[CheckedAction]) -> dict[str, Rules]:
    """Those of the channels that the file is about."""
    if not any(action.eligibility for action in actions):
        return {}
    column = table.column("channel") if topic == "requests" else table.column(*names.ACTION)
    query = f"SELECT DISTINCT {ids.name(table, column)} FROM cells"
    named = {name for batch in table.batches(query) for (name,) in batch}
    if topic == "requests":
        return rules_by_attribute(action for action in actions if action.channel in named)
    return rules_of_channels(actions, named)


def _lenient(table: Table, topic: InputTopic, columns: dict[str, Column | None]) -> tuple[str, ...]:
    """The fields to read in their `?` way. Raises if a column that this shape of message needs is not there."""
    if topic == "suppressions":
        return ("channel",)
    if topic == "actions":
        if columns["product_id"]:
            return "action_id", "channel"
        table.column("channel")
        table.column("direction")
    if topic == "responses" and not columns["request_id"]:
        if near := near_request_id(tuple(table.header)):
            raise BadInput(
                f"{table.name} has no column request_id, but {near!r} looks like one: rename or remove it"
            )
        if not (columns["time"] and (columns["action_id"] or columns["product_id"])):
            raise BadInput(
                f"{table.name} has no column request_id, so it needs a time, and an action_id or a product_id"
            )
        return "action_id", "time"
    if topic == "responses" and columns["product_id"] and columns["time"]:  # sales, some with a request id
        return "request_id", "action_id", "time"
    if topic == "responses":
        table.column(*names.ACTION)
        table.column(*names.OUTCOME)
    return ()


def _fields(
    table: Table, columns: dict[str, Column | None], lenient: tuple[str, ...]
) -> tuple[dict[str, str], set[Column]]:
    """SQL for each field of a row's message, and the columns that they take."""
    used: set[Column] = set()

    def read(name: str, column: Column | None, reading: Reading) -> dict[str, str]:
        used.update([column] if column else [])
        return {name: reading(table, column)} if column else {}

    fields: dict[str, str] = {}
    for name, whole in columns.items():
        fields |= read(name, whole, _READINGS.get(f"{name}?" if name in lenient else name, cells.text))
        inner: dict[str, str] = {}
        for part in _PARTS.get(name, ()):
            inner |= read(part, table.find(f"{name}.{part}"), _READINGS.get(f"{name}.{part}", cells.text))
        for column in table.columns if name == "scores" else ():
            prefix, dot, own = column.name.partition(".")
            if not dot or key(prefix) != name:
                continue
            if own.strip() in inner:
                raise BadInput(f"{table.name}: more than one column is named {column.name!r}: remove one")
            inner |= read(own.strip(), column, cells.share)
        if inner:
            fields[name] = f"coalesce({_object_or_null(inner)}, {fields.get(name, 'NULL')})"
    return fields, used
