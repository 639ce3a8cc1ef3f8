"""A customer file as requests."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from engine.core.catalogue.predictors import Predictors
from engine.core.messages import CheckedAction, limits
from engine.errors import BadInput
from engine.files import cells, ids, names
from engine.files.attributes import Rules, attribute, rules_by_attribute
from engine.files.predictors import NO_PREDICTORS, PredictorColumns, wanted_by
from engine.files.profiles import Rows
from engine.files.scratch import literal
from engine.files.source import Source
from engine.files.table import Column, Table, key, some

_SCORE = re.compile(r"scores?(\s*[.:]\s*|[_ -])(.+)", re.IGNORECASE | re.DOTALL)
_BATCH_CELLS = 80_000


class Customers:
    """A checked customer file. The channel's rules and the `predictors` say which columns are attributes."""

    def __init__(
        self,
        source: Source,
        actions: Iterable[CheckedAction],
        channel: str,
        id_column: str | None = None,
        predictors: Predictors = NO_PREDICTORS,
    ) -> None:
        catalogue = list(actions)
        self._channel, self._actions = channel, _actions_of(channel, catalogue)
        tested = rules_by_attribute(self._actions)
        keys = {key(prefix + name) for name in tested for prefix in ("", "attributes.")} | {
            "candidates",
            "baseline",
        }
        # Only in a list of customers is a plain `id` the customer's.
        id_names = (id_column,) if id_column else (*names.CUSTOMER[:2], "id", *names.CUSTOMER[2:])
        wanted = wanted_by(predictors)
        table = Table(
            source, [id_names], lambda name: key(name) in keys or wanted(name) or bool(_SCORE.fullmatch(name))
        )
        if predictors:
            table.spread("attributes")
        self._table, written_id = table, table.column(*id_names)
        self._id = Column(written_id.name, ids.customer(table, written_id))

        columns = self._attribute_columns(tested)
        self._attributes = {name: attribute(table, column, tested[name]) for name, column in columns.items()}
        scores = self._score_columns(set(columns.values()))
        self._scores = {name: cells.share(table, column) for name, column in scores.items()}
        candidates = table.find("candidates")
        self._candidates = self._candidate_lists(candidates, catalogue) if candidates else None
        baseline = None if (found := table.find("baseline")) in columns.values() else found
        self._baseline = self._baselines(baseline, catalogue) if baseline else None
        own = {written_id, *scores.values(), *filter(None, [candidates, baseline])}
        free = [column for column in table.columns if column not in own]
        self.predictors = PredictorColumns(table, predictors, free, tested, columns)
        self.predictors.read(Rows(customer=written_id.sql))
        used = {self._id, *(own - {written_id}), *columns.values()}
        self._drop_repeated_rows(used)
        self.unused_columns = table.unused(used | self.predictors.columns)
        self.count: int = table.one("SELECT count(*) FROM cells")[0]

    def requests(self, run_id: str, limit: int = 1, *, explain: bool = False) -> Iterator[list[bytes]]:
        """Batches of requests, ordered by a hash of run and customer: the file's order decides nothing."""
        room = limits.ID_LENGTH - len(run_id) - 1
        if not run_id.strip() or ":" in run_id or room < 1:
            raise BadInput("--run-id must be a short name without a colon, such as 2027-w01")
        customer = self._id.sql
        self._table.refuse(self._id, f"length({customer}) > {room}", "is too long to follow the run id")
        request_id = f"{literal(run_id + ':')} || {customer}"
        fields = {"request_id": request_id, "customer_id": customer, "channel": literal(self._channel)}
        fields |= {"limit": str(limit)} if limit > 1 else {}
        fields |= {"explain": "true"} if explain else {}
        fields |= {"candidates": self._candidates} if self._candidates else {}
        fields |= {"baseline": self._baseline} if self._baseline else {}
        for name, parts in (("attributes", self._attributes), ("scores", self._scores)):
            fields |= {name: cells.json_object(parts)} if parts else {}
        width = 5 * limit + len(self._attributes) + len(self._scores)
        size = max(1, _BATCH_CELLS // max(20, width + (len(self._actions) if self._candidates else 0)))
        batches = self.predictors.batches(fields, f"md5_number({request_id})", size)
        return ([value for value, _ in rows] for rows in batches)

    def check_baseline(self, share: float) -> None:
        if share and not (
            self._baseline and self._table.one(f"SELECT 1 FROM cells WHERE ({self._baseline}) NOT NULL")
        ):
            raise BadInput(
                f"{self._table.name} gives no `baseline`, so the baseline group ({share:.0%} of customers) would get "
                "nothing: add that column, or set baseline_share to 0"
            )

    def _attribute_columns(self, tested: dict[str, Rules]) -> dict[str, Column]:
        table = self._table
        columns = {name: column for name in tested if (column := table.find(name, f"attributes.{name}"))}
        if missing := [name for name in tested if name not in columns]:
            blocked = sorted({action for name in missing for action in tested[name]})
            raise BadInput(
                f"{table.name} has no column {some(missing)}, so nobody could get {some(blocked)}: add the "
                f"column, or pause what tests it. The file's columns are {some(table.header, 40)}"
            )
        return columns

    def _candidate_lists(self, column: Column, catalogue: list[CheckedAction]) -> str:
        table, listed = self._table, cells.id_list(self._table, column)
        table.refuse(
            column, f"len({listed}) > {limits.CANDIDATES}", f"has over {limits.CANDIDATES:,} actions"
        )
        self._refuse_unknown(column, listed, catalogue)
        return listed

    def _baselines(self, column: Column, catalogue: list[CheckedAction]) -> str:
        named = ids.name(self._table, column, required=False)
        self._refuse_unknown(column, f"list_filter([{named}], lambda id: id NOT NULL)", catalogue)
        return named

    def _refuse_unknown(self, column: Column, listed: str, catalogue: list[CheckedAction]) -> None:
        table = self._table
        named = (
            f"SELECT unnest({listed}) AS id, n FROM (SELECT {column.sql}, min(n) AS n FROM cells GROUP BY 1)"
        )
        query = (
            f"FROM ({named}) ANTI JOIN (SELECT unnest(?::VARCHAR[]) AS id) USING (id) ORDER BY n, id LIMIT 1"
        )
        if found := table.db.execute(query, [[action.action_id for action in catalogue]]).fetchone():
            table.refuse(
                column, f"n = {found[1]}", f"names {found[0]!r}, which is not an action that has been put"
            )

    def _score_columns(self, attributes: set[Column]) -> dict[str, Column]:
        own = list(dict.fromkeys(action.action_id for action in self._actions))
        by_key = defaultdict(list)
        for action_id in own:
            by_key[key(action_id)].append(action_id)
        found: dict[str, Column] = {}
        for column in self._table.columns:
            if not (match := _SCORE.fullmatch(column.name)):
                continue
            about = f"{self._table.name}: column {column.name!r}"
            named = [match[2]] if match[2] in own else by_key[key(match[2])]
            if len(named) == 1 and found.setdefault(named[0], column) != column:
                raise BadInput(f"{about} scores the same action as {found[named[0]].name!r}")
            if len(named) != 1 and match[1].strip() in (".", ":") and column not in attributes:
                raise BadInput(f"{about} names no single action of channel {self._channel!r}")
        return found

    def _drop_repeated_rows(self, used: set[Column]) -> None:
        """Rows that agree count once. Between rows that differ, only the file's order could choose."""
        table, customer = self._table, self._id.sql
        values, rows = ", ".join(column.sql for column in used), "cells"
        if self.predictors.has_values:
            values += ", predictors"
            rows += " JOIN (SELECT n, hash(attributes) AS predictors FROM attributes) USING (n)"
        repeated = f"hash({customer}) IN (SELECT hash({customer}) FROM cells GROUP BY 1 HAVING count(*) > 1)"
        table.db.execute(
            f"""CREATE TABLE repeated AS
            SELECT n, min(n) OVER same AS first, row != first(row) OVER same AS differs
            FROM (SELECT n, {customer} AS customer, hash({values}) AS row
                FROM {rows} WHERE {repeated})
            WINDOW same AS (PARTITION BY customer ORDER BY n)"""
        )
        if found := table.one("SELECT n, first FROM repeated WHERE differs ORDER BY n LIMIT 1"):
            cause = f"is also in row {table.row(found[1])}, with other values: keep one row for each customer"
            table.refuse(self._id, f"n = {found[0]}", cause)
        [dropped] = table.one("DELETE FROM cells WHERE n IN (SELECT n FROM repeated WHERE n != first)")
        if dropped:
            table.spelling.notify(f"Rows that repeat a customer, and count once: {dropped:,}.")


def _actions_of(channel: str, actions: list[CheckedAction]) -> list[CheckedAction]:
    own = [action for action in actions if action.channel == channel]
    outbound = sorted({action.channel for action in actions if action.direction == "outbound"})
    if channel not in outbound:
        cause = "is inbound, and inbound decisions are not remembered" if own else "has no actions"
        raise BadInput(f"channel {channel!r} {cause}; the outbound channels are {some(outbound) or 'none'}")
    return own
