"""Columns as attributes. The rules that test an attribute say which type its column has, and how it is spelled."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable
from itertools import chain

from engine.clock import now_ms
from engine.core.catalogue.conditions import comparisons, tested_type
from engine.core.messages import CheckedAction, Condition, Scalar, limits
from engine.core.messages.times import epoch_ms
from engine.errors import BadInput
from engine.files import cells
from engine.files.scratch import literal
from engine.files.table import Column, Table

Rules = dict[str, list[Condition]]
"""The conditions on one attribute, by action."""

_WIDE = "".join(map(chr, range(0xFF01, 0xFF5F)))
"""ASCII as East Asian keyboards type it."""
_UNSURE = "could be any of several words in the rules, which differ only in spelling"
_TEXT_BYTES = 4_000
"""Keeps a request far under its size limit, which would otherwise stop a campaign half way."""


def rules_by_attribute(actions: Iterable[CheckedAction]) -> dict[str, Rules]:
    """Only of actions that can still be offered."""
    tested: dict[str, Rules] = defaultdict(lambda: defaultdict(list))
    for action in actions:
        if action.status == "active" and (action.ends_at is None or epoch_ms(action.ends_at) > now_ms()):
            for rule in comparisons(action.eligibility):
                tested[rule.attribute or ""][action.action_id].append(rule)
    return dict(tested)


def rules_of_channels(actions: Collection[CheckedAction], action_ids: Container[str]) -> dict[str, Rules]:
    """The rules of the channels that these actions are on."""
    channels = {action.channel for action in actions if action.action_id in action_ids}
    return rules_by_attribute(action for action in actions if action.channel in channels)


def rule_type(rules: Rules) -> type | None:
    return tested_type(chain.from_iterable(rules.values()))


def attribute(table: Table, column: Column, rules: Rules) -> str:
    kind = rule_type(rules)
    if kind is float:
        number = cells.number(table, column)
        table.refuse(
            column, f"abs({number}) >= {2**53}", "has too many digits for a number: use text in the rule"
        )
        return number
    if kind is bool:
        return cells.boolean(table, column)
    if kind in (str, list):
        table.refuse(column, f"strlen({column.sql}) > {_TEXT_BYTES}", f"is over {_TEXT_BYTES:,} bytes long")
        words = sorted({str(word) for own in rules.values() for word in _values(own)})
        if kind is list:
            return _items(table, column, words)
        _respell(table, column, rules, words)
        return column.sql
    raise BadInput(
        f"the rules compare {column.name!r} with values of several types, and a column has one type"
    )


def _items(table: Table, column: Column, words: list[str]) -> str:
    """A list, with the items that a rule names spelled as it does. `GOLD` must not slip past `not_contains gold`."""
    listed, known = cells.id_list(table, column), _list(words)
    cause = "may be a failed lookup: leave the cell empty if the customer has nothing"
    table.refuse(column, f"regexp_full_match({column.sql}, '#.*[!?]|#N/A|#NV')", cause)
    table.refuse(column, f"len({listed}) > {limits.LIST_ITEMS}", f"has over {limits.LIST_ITEMS:,} items")
    [folded] = table.one(f"SELECT list_transform({known}, lambda word: {_folded('word')})")
    place = f"list_position({_list(folded)}, {_folded('item')})"
    seen = f"list_filter(list_transform({listed}, lambda raw: {cells.visible('raw')}), lambda own: own != '')"
    if shared := [form for form, count in Counter(folded).items() if count > 1]:
        unsure = f"item NOT IN {known} AND {_folded('item')} IN {_list(shared)}"
        table.refuse(column, f"len(list_filter({seen}, lambda item: {unsure})) > 0", _UNSURE)
    spelled = f"CASE WHEN item IN {known} THEN item ELSE coalesce({known}[{place}], item) END"
    missing = cells.marks_missing_text(table, column.sql)
    return f"CASE WHEN NOT {missing} THEN list_transform({seen}, lambda item: {spelled}) END"


def _list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def _folded(text: str) -> str:
    """SQL for the form in which a cell is matched to a rule's word: `GOLD.` is `gold`, and `1.0` is `1`."""
    narrow = f"translate({text}, {literal(_WIDE)}, {literal(unicodedata.normalize('NFKC', _WIDE))})"
    plain = f"CASE WHEN strlen({text}) = length({text}) THEN {text} ELSE nfc_normalize({narrow}) END"
    return rf"rtrim(regexp_replace(lower({plain}), '^(-?\d+)\.0+$', '\1'), '.')"


def _respell(table: Table, column: Column, rules: Rules, words: list[str]) -> None:
    """Rewrites the column: words as the rules spell them, and markers of missing values as NULL.

    Rules match exactly, so `GOLD` would slip past a rule that excludes `gold`, and `NULL` past any such rule.
    """
    table.db.execute(
        f"""CREATE OR REPLACE TABLE spellings AS
        SELECT cell, coalesce(min(word) FILTER (word IN (cell, seen)), min(word)) AS word,
            count(word) > 1 AND NOT bool_or(word IN (cell, seen)) AS unsure,
            coalesce({cells.marks_missing_text(table, "seen")}, true) AS missing
        FROM (SELECT cell, {cells.visible("cell")} AS seen
            FROM (SELECT DISTINCT {column.sql} AS cell FROM cells) WHERE cell IS NOT NULL)
        LEFT JOIN (SELECT unnest(?::VARCHAR[]) AS word) ON {_folded("seen")} = {_folded(cells.visible("word"))}
        GROUP BY cell, seen HAVING missing OR cell != min(word) OR unsure""",
        [words],
    )
    if table.one("SELECT 1 FROM spellings WHERE unsure"):
        table.refuse(column, f"{column.sql} IN (SELECT cell FROM spellings WHERE unsure)", _UNSURE)
    for (word,) in table.db.execute(
        "SELECT DISTINCT word FROM spellings WHERE missing AND word NOT NULL"
    ).fetchall():
        if _is_a_value(table, column, rules, word):
            table.db.execute("UPDATE spellings SET missing = false WHERE word = ?", [word])
    for which, value in (("missing", "NULL"), ("NOT missing AND cell != word", "word")):
        if found := table.one(f"SELECT cell, word FROM spellings WHERE {which} ORDER BY cell LIMIT 1"):
            update = f"UPDATE cells SET {column.sql} = {value} FROM spellings WHERE {column.sql} = cell AND {which}"
            [count] = table.one(update)
            how = f"as the rules spell it, such as {found[0]!r} as {found[1]!r}"
            if value == "NULL":
                how = f"as missing, such as {found[0]!r}; --literal keeps it"
            table.spelling.notify(f"Column {column.name!r}: text is read {how} ({count:,} in all).")


def _is_a_value(table: Table, column: Column, rules: Rules, word: str) -> bool:
    """Whether a marker that a rule names, such as `NA`, is text. A rule that only excludes it fails it either way."""
    wanted = {
        action: _values(rule for rule in own if rule.op in ("=", "in")) for action, own in rules.items()
    }
    if not (asking := [action for action, values in wanted.items() if word in values]):
        return False
    if passing := [
        action for action, own in rules.items() if not wanted[action] and word not in _values(own)
    ]:
        table.refuse(
            column,
            f"{column.sql} IN (SELECT cell FROM spellings WHERE word = {literal(word)})",
            f"is a value to action {asking[0]!r}, but if it marks a missing one it must not pass the rule of "
            f"{passing[0]!r}: exclude it in that rule too, or give --literal if it is a value",
        )
    return True


def _values(rules: Iterable[Condition]) -> list[Scalar]:
    given = [rule.value for rule in rules if rule.value is not None]
    return [value for own in given for value in (own if isinstance(own, list) else [own])]
