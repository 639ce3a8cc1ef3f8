"""What a column's cells mean. Each function checks the whole column, then returns SQL for its values.

Where a spelling has two readings, like 1,234, other cells of the file may settle it. If none does,
the file is refused with the option that would.
"""

from typing import Literal

from engine.files.scratch import literal
from engine.files.table import Column, Table

Style = Literal["point", "comma"]

TRUE = ("true", "yes", "y", "t", "1", "1.0", "wahr", "vrai")
FALSE = ("false", "no", "n", "f", "0", "0.0", "falsch", "faux")
POSITIVE = (*TRUE, "positive", "clicked", "click", "accepted", "accept", "converted")
NEGATIVE = (*FALSE, "negative", "rejected", "reject", "ignored", "noresponse", "no response", "no_response")

_NULLS = ("null", "(null)", "<null>", "[null]", "\\n", "none", "nil", "undefined", "nan", "nat", "<na>", "na")
_MARKERS = (*_NULLS, "n/a", "n.a.", "#n/a", "#na", "#nv", "(blank)", "(none)", "(empty)", "-", ".")
"""How databases, data frames and spreadsheets spell a missing value."""
_UNKNOWNS = ("#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!", "#error!", "?", "--")
"""Missing in a column of text. Where a number or a time belongs they are refused, as any other text is."""

_NO_WIDTH = r"[\x{AD}\x{200B}\x{200E}\x{200F}\x{202A}-\x{202E}\x{2060}-\x{2069}\x{FEFF}]"
"""Not the two joiners, which are part of the spelling in Persian and in emoji."""
_SPACES = " '\xa0\u202f"
_ASCII_NUMBER = "0123456789.,+-"
_WIDE_NUMBER = "".join(chr(ord(sign) + 0xFEE0) for sign in _ASCII_NUMBER)
_NUMBER = r"[+\-−]?(?:(?:\d+|[1-9]\d{0,2}(?:[GROUP]\d{3})+)(?:MARK\d*)?|MARK\d+)(?:[eE][+-]?\d+)?"  # noqa: RUF001
_STYLES: dict[Style, str] = {
    "point": _NUMBER.replace("GROUP", "," + _SPACES).replace("MARK", r"\."),
    "comma": _NUMBER.replace("GROUP", "." + _SPACES).replace("MARK", ","),
}


def number(table: Table, column: Column) -> str:
    cell = column.sql
    style = table.spelling.decimal
    if column in table.numbers or (style is None and table.separator in (",", None)) or style == "point":
        plain = f"TRY_CAST({cell} AS DOUBLE)"
        odd = f"{cell} IS NOT NULL AND NOT coalesce(isfinite({plain}), false)"
        if not table.one(f"SELECT 1 FROM cells WHERE {odd} LIMIT 1"):
            return plain
    style = style or decimal_style(table, column)
    value = f"CASE WHEN {spelled(cell, style)} THEN {digits_as_number(cell, style)} END"
    cause = f"is not a plain number (with a decimal {style}, and no unit)"
    table.refuse(column, f"{_given(cell)} AND NOT coalesce(isfinite({value}), false)", cause)
    return value


def whole_number(table: Table, column: Column) -> str:
    value = number(table, column)
    table.refuse(column, f"{value} != floor({value}) OR abs({value}) > 1e15", "is not a whole number")
    return f"({value})::BIGINT"


def share(table: Table, column: Column) -> str:
    value = number(table, column)
    table.refuse(column, f"{value} NOT BETWEEN 0 AND 1", "is not between 0 and 1")
    return value


def boolean(table: Table, column: Column) -> str:
    value = either(column.sql, TRUE, FALSE)
    table.refuse(column, unread(column, value), "is not true, false, yes, no, 1 or 0")
    return value


def outcome(table: Table, column: Column) -> str:
    """True for a positive, false for a negative."""
    value = either(column.sql, POSITIVE, NEGATIVE)
    table.refuse(column, unread(column, value), "is not positive, negative, 1, 0 or empty")
    return value


def text(table: Table, column: Column) -> str:
    cell = visible(column.sql)
    return f"CASE WHEN NOT {marks_missing_text(table, cell)} THEN {cell} END"


def json(table: Table, column: Column) -> str:
    """Only spellings of null are missing here. `#N/A` is refused: as no rules, it would open an action to all."""
    cell = f"CASE WHEN lower({column.sql}) NOT IN {_listed(_NULLS)} THEN {column.sql} END"
    table.refuse(column, f"NOT json_valid({cell})", "is not JSON")
    return f"({cell})::JSON"


def id_list(table: Table, column: Column) -> str:
    """A JSON list, or ids with commas, semicolons or bars between them."""
    cell = f"CASE WHEN lower({column.sql}) NOT IN {_listed(_NULLS)} THEN {visible(column.sql)} END"
    listed = f"""CASE WHEN NOT prefix({cell}, '[') THEN regexp_split_to_array({cell}, ' *[,;|] *')
        WHEN json_valid({cell}) THEN json_extract_string({cell}, '$[*]') END"""
    table.refuse(column, f"{cell} IS NOT NULL AND {listed} IS NULL", 'is not a list like ["a", "b"] or a;b')
    return listed


def json_object(fields: dict[str, str]) -> str:
    """SQL for a JSON object, from SQL for each field. The engine takes a null field as absent."""
    return f"json_object({', '.join(f'{literal(name)}, {value}' for name, value in fields.items())})"


def unread(column: Column, value: str) -> str:
    """The condition that a cell holds something which `value` could not read."""
    return f"(({value}) IS NULL AND {_given(column.sql)})"


def visible(cell: str) -> str:
    """The text as it shows: without spaces around it or marks of no width, and with plain spaces inside."""
    unmarked = f"regexp_replace({cell}, '{_NO_WIDTH}', '', 'g')"
    trimmed = rf"regexp_replace({unmarked}, '^[\s\pZ\p{{Cf}}\x00]+|[\s\pZ\p{{Cf}}\x00]+$', '', 'g')"
    spaced = rf"regexp_replace({trimmed}, '\p{{Zs}}', ' ', 'g')"
    plain = f"strlen({cell}) = length({cell}) AND ascii({cell}) > 32 AND ascii({cell}[-1]) > 32"
    return f"CASE WHEN {plain} THEN {cell} ELSE nullif({spaced}, '') END"


def tidy(cell: str) -> str:
    """The visible text, with a number that was typed on an East Asian keyboard in ASCII."""
    wide = f"strlen({cell}) > length({cell}) AND regexp_full_match({cell}, '[{_WIDE_NUMBER}]+')"
    return f"CASE WHEN {wide} THEN translate({cell}, '{_WIDE_NUMBER}', '{_ASCII_NUMBER}') ELSE {visible(cell)} END"


def marks_missing_text(table: Table, cell: str, but: tuple[str, ...] = ()) -> str:
    """The condition that a cell of text stands for no value."""
    words = tuple(word for word in _MARKERS + _UNKNOWNS if word not in but)
    return f"(lower({cell}) IN {_listed(words)} AND NOT {literally(table, cell)})"


def literally(table: Table, cell: str) -> str:
    """The condition that the user has said that this text means itself."""
    return f"({cell} IN {_listed(table.spelling.literal)})" if table.spelling.literal else "false"


def spelled(cell: str, style: Style) -> str:
    return f"regexp_full_match({cell}, {literal(_STYLES[style])})"


def is_code(cell: str) -> str:
    """The condition that digits would lose something as a number: leading zeros, a phone's plus, or precision."""
    return rf"regexp_matches({cell}, '^(0\d|\+\d{{7,}}$|-?\d{{16,}}$)')"


def is_list(cell: str) -> str:
    return f"CASE WHEN prefix({cell}, '[') THEN json_valid({cell}) ELSE false END"


def has_unsure_mark(table: Table, cell: str) -> str:
    """Where commas separate cells, a point is a decimal point."""
    return f"regexp_matches({cell}, '{'[,]' if table.separator in (',', None) else '[.,]'}')"


def digits_as_number(cell: str, style: Style) -> str:
    """For a cell that is `spelled` in this style."""
    old, new = ("\u2212,.", "-.") if style == "comma" else ("\u2212,", "-")
    return f"TRY_CAST(translate({cell}, {literal(old + _SPACES)}, '{new}') AS DOUBLE)"


def either(cell: str, true: tuple[str, ...], false: tuple[str, ...]) -> str:
    word = f"replace(lower({cell}), ',', '.')"
    return f"CASE WHEN {word} IN {_listed(true)} THEN true WHEN {word} IN {_listed(false)} THEN false END"


def decimal_style(table: Table, column: Column) -> Style:
    for columns in ([column], table.columns):
        firsts = {style: _first_only(table, columns, style) for style in _STYLES}
        found = {style: n for style, n in firsts.items() if n is not None}
        if len(found) == 1 or (found and columns == [column]):
            return min(found, key=found.__getitem__)
        both = f"{spelled(column.sql, 'point')} AND {spelled(column.sql, 'comma')}"
        unsure = f"{has_unsure_mark(table, column.sql)} AND {both}"
        if not table.one(f"SELECT 1 FROM cells WHERE {unsure} LIMIT 1"):
            return "point"
    table.refuse(column, unsure, "may have decimals or thousands: give --decimal point or --decimal comma")
    return "point"


def _first_only(table: Table, columns: list[Column], style: Style) -> int | None:
    """The first row with a number that can be read in this style alone."""
    other: Style = "comma" if style == "point" else "point"
    tests = (f"({spelled(c.sql, style)} AND NOT {spelled(c.sql, other)})" for c in columns)
    found = table.one(f"SELECT n FROM cells WHERE {' OR '.join(tests)} LIMIT 1")
    return found[0] if found else None


def _given(cell: str) -> str:
    return f"lower({cell}) NOT IN {_listed(_MARKERS)}"


def _listed(words: tuple[str, ...]) -> str:
    return f"({', '.join(map(literal, words))})"
