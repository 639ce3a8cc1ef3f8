"""The columns that the `predictors` setting asks for, as each row's attributes. Every command chooses them here."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec

from engine.core.catalogue.predictors import Predictors
from engine.core.messages import limits
from engine.errors import BadInput
from engine.files import cells, headers
from engine.files.attributes import Rules, attribute, rule_type
from engine.files.guesses import Kind, guess_kinds, object_sql
from engine.files.headers import Headers, loose
from engine.files.hindsight import is_hindsight, offer_columns
from engine.files.identifiers import is_identifier
from engine.files.profiles import Profile, Rows, profiles
from engine.files.spool import spooled
from engine.files.table import Column, Table, some

Reason = Literal["excluded", "empty", "bookkeeping", "hindsight", "identifier", "nested"]

NO_PREDICTORS = Predictors(False, frozenset())

_KEEP = " To keep one, name it in `predictors`, with the others that you want."
_NOTES: dict[Reason, str] = {
    "excluded": "Left out, as `predictors` excludes them: {}.",
    "empty": "Left out, as they are empty: {}.",
    "bookkeeping": "Left out, as they are the old system's own records: {}." + _KEEP,
    "hindsight": "Left out, as they tell of the offer or of what came of it: {}." + _KEEP,
    "identifier": "Left out, as they look like identifiers: {}." + _KEEP,
    "nested": "Left out, as they hold objects: {}. Give each of their fields a column.",
}
_ROW_BYTES = limits.MESSAGE_BYTES // 2
"""Leaves room for the rest of the message."""
_BATCH_BYTES = 8_000_000
_read_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def wanted_by(predictors: Predictors) -> Callable[[str], bool]:
    """Whether the column with a header has to be loaded."""
    keys = set(map(loose, [*predictors.names, "attributes"])) if predictors else set()
    return lambda header: predictors.all_but or loose(header) in keys


class PredictorColumns:
    """Chooses among the `free` columns, which have no other meaning. `read` then gives their values."""

    def __init__(
        self,
        table: Table,
        setting: Predictors,
        free: Iterable[Column],
        rules: Mapping[str, Rules],
        tested: Mapping[str, Column] | None,
    ) -> None:
        """`tested` are the attributes that the caller sends for rules. Impressions have None: no rule tests them."""
        self._table, self._setting, self._rules = table, setting, rules
        self._are_impressions, self._tested = tested is None, tested or {}
        offers = offer_columns(table) if self._are_impressions else set()
        self._free = [column for column in free if column not in offers and loose(column.name)]
        self._headers = Headers(table, self._free)
        ruled = self._headers.find_all(rules if setting else ()) if tested is None else tested
        self._rule_names = {column: name for name, column in ruled.items()}

        self.names: list[str] = []
        """The attributes that the engine will learn from."""
        self.left_out: dict[str, Reason] = {}
        self.columns: set[Column] = set()
        """Those that are sent, and those that are left out for a reason."""
        self.has_values = False
        """Whether there is a table `attributes`, with each row's as the text of a JSON object."""
        self._batch_rows = 0

    def read(
        self, rows: Rows, *, messages: bool = False, bookkeeping: Callable[[str], bool] = lambda _: False
    ) -> None:
        """Makes the table `attributes`. In a file of `messages`, `attributes.age` is sent though unnamed."""
        table = self._table
        if messages and self._are_impressions and not self._free:
            return  # they take their predictors from their decisions, so none is missing
        if self._setting.all_but:
            found = profiles(table, self._not_excluded(), rows)
            self._leave_out(found, rows, bookkeeping)
            chosen = self._by_name((self._name(c), c) for c in found if c not in self.columns)
        else:
            chosen = self._named()
            if messages:
                taken = {*chosen.values(), *self._tested.values()}
                others = [c for c in self._free if headers.is_prefixed(c.name) and c not in taken]
                chosen = self._by_name([*chosen.items(), *((headers.bare(c.name), c) for c in others)])
            found = profiles(table, list(dict.fromkeys(chosen.values())), rows)
        self.columns.update(chosen.values())
        sent = [*self._tested, *chosen]
        if len(sent) > limits.ATTRIBUTES:
            raise BadInput(
                f"{table.name} has {len(sent):,} columns of attributes, and a message takes {limits.ATTRIBUTES:,}: "
                "remove some, or choose fewer with the setting `predictors`"
            )
        if chosen:
            self._write(chosen, {column: found[column] for column in chosen.values()}, rows)
        self.names = list(self._setting.of(dict.fromkeys(sent, True)) or ())
        self._tell()

    def batches(
        self, fields: dict[str, str], order: str | None, size: int
    ) -> Iterator[list[tuple[Any, ...]]]:
        """Each row's message with its predictors, and its `n`. The `fields` and the `order` are SQL."""
        rows = f"(FROM cells ORDER BY {order})" if order else "cells"
        if not self.has_values:
            yield from self._table.batches(
                f"SELECT encode({cells.json_object(fields)}::VARCHAR), n FROM {rows}", size
            )
            return
        rest = cells.json_object({name: value for name, value in fields.items() if name != "attributes"})
        query = f"SELECT encode({rest}::VARCHAR), encode(({fields.get('attributes', 'NULL')})::VARCHAR), n FROM {rows}"
        size = min(size, self._batch_rows)
        with spooled(self._table, "SELECT n, encode(attributes) AS value FROM attributes", size) as own:
            for batch in self._table.batches(query, size):
                yield [(_with_attributes(message, given, own(n)), n) for message, given, n in batch]

    def _named(self) -> dict[str, Column]:
        """The columns that the setting names, except those already sent for a rule under the same name."""
        names = sorted(self._setting.names - {name.casefold() for name in self._tested})
        chosen = self._headers.find_all(names)
        if absent := [name for name in names if name not in chosen]:
            self._table.spelling.notify(f"`predictors` names {some(absent)}, but no column gives that.")
        return chosen

    def _not_excluded(self) -> list[Column]:
        """The free columns that the setting does not exclude, except those already sent for a rule."""
        excluded = {loose(name): name for name in sorted(self._setting.names)}
        present = set(map(loose, self._table.header))
        if absent := [name for own, name in excluded.items() if own not in present]:
            self._table.spelling.notify(f"`predictors` excludes {some(absent)}, but no column is named so.")
        untested = [column for column in self._free if column not in self._tested.values()]
        for column in untested:
            if loose(column.name) in excluded:
                self._omit(column, "excluded")
        return [column for column in untested if column not in self.columns]

    def _leave_out(
        self, found: Mapping[Column, Profile], rows: Rows, bookkeeping: Callable[[str], bool]
    ) -> None:
        has_others = self._table.one(f"SELECT 1 FROM {rows.source} WHERE NOT {rows.positive} LIMIT 1")
        for column, profile in found.items():
            header = headers.bare(column.name)
            # Where all rows are positives, being set on them alone says nothing.
            telling = profile if has_others else profile._replace(set_on_positives=0)
            if bookkeeping(header):
                self._omit(column, "bookkeeping")
            elif self._are_impressions and is_hindsight(header, telling):
                self._omit(column, "hindsight")
            elif not profile.filled:
                self._omit(column, "empty")
            elif profile.objects:
                self._omit(column, "nested")
            elif is_identifier(header, profile):
                self._omit(column, "identifier")

    def _omit(self, column: Column, reason: Reason) -> None:
        self.left_out[column.name] = reason
        self.columns.add(column)

    def _name(self, column: Column) -> str:
        """A request has to spell an attribute as its rule does, so an impression does too."""
        return self._rule_names.get(column) or headers.plain(column.name)

    def _by_name(self, named: Iterable[tuple[str, Column]]) -> dict[str, Column]:
        chosen = dict(self._tested)
        for name, column in named:
            if chosen.setdefault(name, column) != column:
                raise headers.clash(self._table, name, chosen[name], column)
        return {name: column for name, column in chosen.items() if name not in self._tested}

    def _kinds(self, found: Mapping[Column, Profile]) -> dict[Column, Kind]:
        """A rule's type holds here too, or a history's `1` and `GOLD` would not be a campaign's true and `gold`."""
        kinds: dict[Column, Kind] = {}
        for column in found.keys() & self._rule_names.keys():
            rules = self._rules[self._rule_names[column]]
            kind = rule_type(rules)
            if kind is bool:
                kinds[column] = "boolean"
            elif kind is str:
                attribute(self._table, column, rules)
                kinds[column] = "checked"
            elif kind is list:
                self._table.db.execute(
                    f"UPDATE cells SET {column.sql} = to_json({attribute(self._table, column, rules)})"
                )
                kinds[column] = "text"
        return kinds | guess_kinds(
            self._table, {c: profile for c, profile in found.items() if c not in kinds}
        )

    def _write(self, chosen: Mapping[str, Column], found: Mapping[Column, Profile], rows: Rows) -> None:
        table, kinds = self._table, self._kinds(found)
        for column in (column for column, profile in found.items() if profile.lists):
            items = f"CASE WHEN {cells.is_list(column.sql)} THEN json_array_length({column.sql}) END"
            table.refuse(column, f"{items} > {limits.LIST_ITEMS}", f"has over {limits.LIST_ITEMS:,} items")
        values = object_sql(table, {name: (column, kinds[column]) for name, column in chosen.items()})
        table.db.execute(f"CREATE TABLE attributes AS SELECT n, {values} AS attributes FROM {rows.source}")
        mean_bytes, first_large = table.one(
            f"SELECT avg(strlen(attributes)), min(n) FILTER (strlen(attributes) > {_ROW_BYTES}) FROM attributes"
        )
        if first_large:
            row = table.one(f"SELECT {', '.join(c.sql for c in found)} FROM cells WHERE n = {first_large}")
            _, longest = max(zip((len(cell or "") for cell in row), found, strict=True))
            cause = (
                f"is the longest in a row with over {_ROW_BYTES:,} bytes of attributes: leave out the column"
            )
            table.refuse(longest, f"n = {first_large}", cause)
        self.has_values = True
        self._batch_rows = int(_BATCH_BYTES / (mean_bytes or 1))

    def _tell(self) -> None:
        notify = self._table.spelling.notify
        for reason, text in _NOTES.items():
            if own := [name for name, why in self.left_out.items() if why == reason]:
                notify(text.format(some(own, 30)))
        if self._setting:
            notify(f"Predictors: {some(self.names) or 'none'}.")


def _with_attributes(message: bytes, given: bytes | None, own: bytes) -> bytes:
    """`given` attributes that are no object stay as they are, for the check of the message to refuse."""
    if given and own and given.startswith(b"{"):
        given = msgspec.json.encode(_read_fields(given) | _read_fields(own))
    attributes = given or own
    return b'%b,"attributes":%b}' % (message[:-1], attributes) if attributes else message
