"""A column of ids, without what exports add to them. Each function checks the column, then returns its SQL."""

from engine.core.messages import limits
from engine.files import cells
from engine.files.footers import FOOTER
from engine.files.scratch import literal
from engine.files.table import Column, Table

_ORDINARY = r"[\w:-]*\d[\w:-]*|[\w.+-]+@[\w.-]+"
"""Nothing below concerns an id like this, so a column of them is read once and left as it is."""
_FLOAT = r"-?(?:0|[1-9]\d*)[.,]0+"
_LONG_LIST, _FOOTER_LINES = 20, 5
_WORDS = ("none", "na", "n/a", "-")
"""These mark a missing value, but are also fair names for an action, or for the arm of a test that gets nothing."""


def name(table: Table, column: Column, *, required: bool = True) -> str:
    """An id that the user chose, such as an action's or a channel's. `2.0` and `none` stay as they are."""
    if _all_ordinary(table, column):
        return column.sql
    return _checked(table, column, cells.visible(column.sql), _WORDS, required)


def identifier(table: Table, column: Column, *, required: bool = True) -> str:
    """An id from another system, such as a request's. Leading zeros and long digit strings are kept."""
    return column.sql if _all_ordinary(table, column) else _restored(table, column, required)


def customer(table: Table, column: Column, *, required: bool = True) -> str:
    """An `identifier` that is also checked for a report's footer, which would otherwise pass for a customer."""
    if _all_ordinary(table, column):
        return column.sql
    _check_footer(table, column)
    return _restored(table, column, required)


def _all_ordinary(table: Table, column: Column) -> bool:
    cell = column.sql
    ordinary = f"strlen({cell}) <= {limits.ID_LENGTH} AND regexp_full_match({cell}, '{_ORDINARY}')"
    return not table.one(f"SELECT 1 FROM cells WHERE NOT coalesce({ordinary}, false) LIMIT 1")


def _restored(table: Table, column: Column, required: bool) -> str:
    """One missing value turns a column of whole numbers into floats, and so 1001 into 1001.0."""
    cell = _checked(table, column, cells.visible(column.sql), (), required)
    meant = cells.literally(table, column.sql)
    thousands = ",\xa0\u202f" + ("." if table.separator == ";" else "")
    shapes = rf"[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([.,]0+)?|-?[1-9]\d{{15,}}[.,]0+"
    formatted = f"regexp_full_match({column.sql}, '{shapes}')"
    cause = "is an id that was formatted as a number: export the column as text"
    table.refuse(column, f"{formatted} AND NOT {meant}", cause)
    whole = f"(regexp_full_match({cell}, '{_FLOAT}') AND NOT {meant})"
    # Beside 7.1, the id 7.0 is no float.
    dotted = rf"regexp_full_match({cell}, '\d+[.,]\d*[1-9]\d*')"
    floats, others = table.one(f"SELECT bool_or({whole}), bool_or({dotted}) FROM cells")
    if not floats or others:
        return cell
    return f"CASE WHEN {whole} THEN regexp_replace({cell}, '[.,]0+$', '') ELSE {cell} END"


def _checked(table: Table, column: Column, cell: str, words: tuple[str, ...], required: bool) -> str:
    marker = cells.marks_missing_text(table, cell, but=words)
    if required:
        table.refuse(column, f"{cell} IS NULL", "is empty")
        table.refuse(
            column, marker, "marks a missing value: remove the row, or give --literal if it is an id"
        )
    table.refuse(
        column, f"length({cell}) > {limits.ID_LENGTH}", f"is over {limits.ID_LENGTH} characters long"
    )
    rounded = rf"regexp_full_match({cell}, '-?\d(([.,]\d+)?[eE]\+|[.,]\d+[eE])\d+')"
    table.refuse(column, rounded, "is an id that a spreadsheet has rounded: export the column as text")
    if table.separator is None:
        table.refuse(
            column, f"""regexp_matches({cell}, '^(\\{{"|\\[["0-9])')""", "is a list or an object, not an id"
        )
    return cell if required else f"CASE WHEN NOT {marker} THEN {cell} END"


def _check_footer(table: Table, column: Column) -> None:
    """A footer is a phrase that reports use, or words at the end of a column that has none elsewhere."""
    cell, meant = column.sql, cells.literally(table, column.sql)
    cause = "looks like a line of a report, not a customer: remove it, or give --literal if it is an id"
    table.refuse(column, f"regexp_full_match(lower({cell}), {literal(FOOTER)}) AND NOT {meant}", cause)
    words = rf"(regexp_matches({cells.visible(cell)}, '\pL{{3}}\S* +\S|\S +\S*\pL{{3}}') AND NOT {meant})"
    query = f"SELECT min(n) FILTER ({words}), max(n) FILTER (NOT {words}) FROM cells"
    first, last_id = table.one(query)
    # In a long list, the footer may also end in a line that has no words, such as a date.
    if first and last_id and (first > last_id or first > max(_LONG_LIST, last_id - _FOOTER_LINES)):
        table.refuse(column, f"n = {first}", cause)
