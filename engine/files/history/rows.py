"""A history's rows, each checked by itself. The good ones become the table `rows`."""

from collections.abc import Sequence

from engine.core.catalogue.predictors import Predictors
from engine.core.messages import GROUPS, CheckedAction, limits
from engine.core.messages.times import EARLIEST_MS
from engine.files import cells, ids, names, times
from engine.files.attributes import rules_of_channels
from engine.files.history.meanings import Labels, label_actions, label_outcomes
from engine.files.history.report import Choices, FoundRows, Reconciliation
from engine.files.pega import subjects
from engine.files.predictors import NO_PREDICTORS, wanted_by
from engine.files.source import Source
from engine.files.table import Column, Table, key, some

_KEPT = (
    *(*names.CUSTOMER, *names.ACTION, *names.REQUEST, *names.OUTCOME, "group", "score"),
    *(*names.TIME, *names.IMPRESSION_TIME, *names.RESPONSE_TIME),
    *(spelling for name in subjects.COLUMNS for spelling in subjects.spellings(name)),
)
_KEPT_KEYS = set(map(key, _KEPT))


class HistoryFile:
    """A file of history. The steps of an import add what they find to its `result`."""

    def __init__(
        self,
        source: Source,
        actions: Sequence[CheckedAction],
        choices: Choices,
        now_ms: int,
        predictors: Predictors = NO_PREDICTORS,
    ) -> None:
        self.choices, self.now_ms, self.predictors = choices, now_ms, predictors
        self.has_attributes = False
        required = [names.CUSTOMER, names.ACTION + subjects.spellings("Name"), names.OUTCOME]
        wanted = wanted_by(predictors)
        table = self.table = Table(source, required, lambda name: key(name) in _KEPT_KEYS or wanted(name))
        if predictors:
            table.spread("attributes")
        self.is_pega = self._from_pega()
        self.columns = self._columns()
        context = [table.find(*subjects.spellings(name)) for name in subjects.COLUMNS if self.is_pega]
        self.own_columns = {*self.columns.values(), *filter(None, context)}
        self.result = Reconciliation(table.rows)
        known = self._read(subjects.Directory(actions))
        self.rules = rules_of_channels(actions, {action.action_id for action in known})

    def found(self, reason: str, field: str, rows: str, cause: str, *, skip: bool = False) -> None:
        """Refuse or skip the rows that a query gives, as `n`. The first one's cell of `field` is the example."""
        count, first = self.table.one(f"SELECT count(*), min(n) FROM ({rows})")
        if count:
            column = self.columns.get(field) or self.columns["outcome"]
            example = str(self.table.fault(column, f"n = {first}", cause))
            (self.result.skipped if skip else self.result.refused).append(FoundRows(reason, count, example))

    def _from_pega(self) -> bool:
        """Pega has no action id, but a name on a channel. To it, a treatment is only a part of that."""
        own = self.table.find(*(name for name in names.ACTION if name != "treatment"))
        return not own and all(self.table.find(*subjects.spellings(name)) for name in ("Name", "Channel"))

    def _columns(self) -> dict[str, Column]:
        table = self.table
        columns = {
            "customer_id": table.column(*names.CUSTOMER),
            "action_id": table.column(*(subjects.spellings("Name") if self.is_pega else names.ACTION)),
            "outcome": table.column(*names.OUTCOME),
            "request_id": table.find(*names.REQUEST),
            "time": names.impression_time(table),
            "response_time": names.response_time(table, rows_are_responses=False),
            "group": None if self.is_pega else table.find("group"),  # Pega's is a group of products
            "score": table.find("score"),
        }
        answered = columns["response_time"]
        if answered and not columns["time"]:
            gaps = table.one(f"FROM cells WHERE {cells.text(table, answered)} IS NULL LIMIT 1")
            if not gaps:  # even rows without a response have it, so it is the time of each row
                columns["time"], columns["response_time"] = answered, None
        return {field: column for field, column in columns.items() if column}

    def _read(self, directory: subjects.Directory) -> list[CheckedAction]:
        """Returns the actions that the rows name."""
        table, columns = self.table, self.columns
        values = dict.fromkeys(("request_id", "time", "response_time", "group", "score"), "NULL")
        values["customer_id"] = ids.customer(table, columns["customer_id"], required=False)
        if column := columns.get("request_id"):
            values["request_id"] = ids.identifier(table, column, required=False)
        if column := columns.get("group"):
            values["group"] = f"lower({cells.text(table, column)})"
        if column := columns.get("score"):
            values["score"] = cells.share(table, column)
        bad_times = ""
        for field in ("time", "response_time"):
            if column := columns.get(field):
                values[field] = times.time_ms_or_null(table, column)
                bad = f"{cells.unread(column, field)} OR {field} < {EARLIEST_MS}"
                bad_times += f"WHEN {bad} THEN 'bad_{field}' "
        if self.is_pega:
            written = subjects.subject_sql(table)
        else:
            written = f"[{ids.name(table, columns['action_id'], required=False)}]"
        labels = label_actions(table, written, directory, is_pega=self.is_pega)
        words = label_outcomes(table, columns["outcome"], self.choices.outcomes)
        table.db.execute(
            f"""CREATE TABLE checked AS SELECT n, customer_id, label, request_id, kind, time, response_time, grp, score,
                CASE WHEN kind = 'ignore' THEN 'ignored'
                WHEN standing IS NOT NULL THEN standing
                WHEN customer_id IS NULL THEN 'no_customer'
                WHEN kind IS NULL THEN 'bad_outcome' {bad_times}
                WHEN grp NOT IN {GROUPS} THEN 'bad_group'
                WHEN greatest(time, response_time) > {self.now_ms + limits.AHEAD_MS} THEN 'future_time' END AS fault
            FROM (SELECT *, {written} AS written, {values["customer_id"]} AS customer_id,
                {values["request_id"]}::VARCHAR AS request_id, {values["group"]}::VARCHAR AS grp,
                ({values["time"]})::BIGINT AS time, ({values["response_time"]})::BIGINT AS response_time,
                ({values["score"]})::DOUBLE AS score FROM cells) AS own
            JOIN labels ON own.written IS NOT DISTINCT FROM labels.written
            JOIN outcomes ON {columns["outcome"].sql} IS NOT DISTINCT FROM cell;
            CREATE VIEW rows AS SELECT label AS action_id, * EXCLUDE (label, fault) FROM checked WHERE fault IS NULL"""
        )
        self._report(labels, words)
        if self.is_pega and (primed := [action.action_id for action in labels.actions if action.prior]):
            table.spelling.notify(
                f"The priors of {some(primed, 3)} weigh beside this history. If their models learned from it, "
                "`engine import pega --no-priors` removes them, before or after this import."
            )
        return labels.actions

    def _report(self, labels: Labels, words: list[str]) -> None:
        skips = {"ignored", "not_an_offer"}
        unknown = f"is not an action here. Missing are {some(labels.unknown)}"
        if self.choices.skip_unknown_actions:
            skips.add("unknown_action")
        elif self.is_pega:
            unknown += ". `engine import pega` adds them, paused, from this same file; or give --skip-unknown-actions"
        else:
            unknown += ". Put them first, or give --skip-unknown-actions"
        several = f"fits more than one of {some(labels.several)}: retire those that it is not"
        bad_time = "is not a time since 1973: write it like 2027-01-31 14:30:00"
        causes = {
            "ignored": ("outcome", "is an outcome to ignore"),
            "not_an_offer": ("outcome", "is about no action or channel"),
            "no_customer": ("customer_id", "is missing: correct or remove such rows"),
            "no_action": ("action_id", "is missing: correct or remove such rows"),
            "unknown_action": ("action_id", unknown),
            "several_actions": ("action_id", several),
            "bad_outcome": (
                "outcome",
                f"is not a known outcome. Name each of {some(words)} with --positive, --negative, --no-response, "
                "--impression (it went out; responses have rows of their own) or --ignore",
            ),
            "bad_time": ("time", bad_time),
            "bad_response_time": ("response_time", bad_time),
            "bad_group": ("group", f"is not one of {', '.join(GROUPS)}: correct it, or rename the column"),
            "future_time": ("time", "or its response is more than a day ahead: correct it, or check --dates"),
        }
        query = "SELECT fault FROM checked WHERE fault IS NOT NULL GROUP BY 1 ORDER BY min(n)"
        for (fault,) in self.table.db.execute(query).fetchall():
            field, cause = causes[fault]
            self.found(fault, field, f"FROM checked WHERE fault = '{fault}'", cause, skip=fault in skips)
