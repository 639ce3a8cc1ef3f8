"""A column of times, as people, spreadsheets and databases write them.

A cell is an epoch number, or else a day, a clock and a zone, which are read apart. What has two readings is
settled by other cells or by the user, or refused.
"""

import re
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import duckdb

from engine.errors import BadInput
from engine.files import cells
from engine.files.scratch import literal
from engine.files.table import Column, Table

_ZONES_BY_HOURS = {
    -7: "PDT",
    -6: "MDT",
    -4: "EDT",
    0: "Z UT UTC GMT WET",
    1: "WEST CET MEZ",
    2: "CEST MESZ EET SAST",
    3: "EEST MSK",
    8: "HKT SGT AWST",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_ZONE_HOURS = {name: hours for hours, own in _ZONES_BY_HOURS.items() for name in own.split()}
"""Abbreviations with one meaning. BST, CST, EST, IST, MST and PST each have several."""

_ISO = r"[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-](0\d|1[0-4])(:?[0-5]\d)?)?)?"
"""What most cells are. DuckDB reads it by itself, and quickly."""
_EPOCH_UNITS_MS = {
    r"[1-9]\d{9}(\.\d*)?": 1e3,
    r"([6-9]\d{11}|[1-9]\d{12})(\.\d*)?": 1.0,  # from 1989, so that 202703011200 is a date
    r"1\d{15}": 1e-3,
    r"1\d{18}": 1e-6,
}
_MONTH_DAY_HOUR = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])"
_TEN_DIGIT_DATE = rf"((19[7-9]|20\d)\d{_MONTH_DAY_HOUR}|[2-4]\d{_MONTH_DAY_HOUR}[0-5]\d)(\.0*)?"

_REWRITES = (
    (r"[\s\p{Z}]+", " "),
    (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", ""),
    (r"^(\d{8})\.0*$", r"\1"),
    (r"^((?:19|20|21|99)\d{6})(\d{4}|\d{6})(?:\.0*)?($|[ Z+-])", r"\1 \2\3"),
    (r"^((?:19|20)\d{6})(\d{6})\.?(\d{3,9})($|[ Z+-])", r"\1 \2.\3\4"),
    (r"-(\d\d\.\d\d\.\d\d)", r" \1"),  # Db2
    (r"^([A-Z]{3} \d\d?) (\d\d:.*) (\d{4})$", r"\1 \3 \2"),  # Java, and `date`
)
_PARTS = ("day", "hour", "minute", "second", "fraction", "half", "sign", "hours", "minutes", "zone")
_TIME = (
    r"^(\d{8}|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|\d\d?[-/ ]?[A-Z]{3,9},?[-/ ]?\d{4}|[A-Z]{3,9} \d\d?,? \d{4})"
    r"(?:(?:[T:_]|,? )(\d\d?)[:.]?([0-5]\d)(?:[:.]?([0-5]\d)(?:[.,:](\d+))?)? ?([AP]M)? ?"
    r"(?:(?:UTC|GMT)? ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?(?: ?[A-Z(\[].*)?|([A-Z][A-Z/_-]*))?)?$"
)
_CLEAR_DAYS = ["%Y/%m/%d", "%Y%m%d", *(f"{d}/%Y" for m in ("%b", "%B") for d in (f"%d/{m}", f"{m}/%d"))]
_CLEAR_DAYS += ["%d%b%Y"]
_ORDERS = {"day-first": "%d/%m/%Y", "month-first": "%m/%d/%Y"}


def time_ms(table: Table, column: Column) -> str:
    """Epoch milliseconds. A time without an offset is in the spelling's time zone."""
    value = time_ms_or_null(table, column)
    table.refuse(column, cells.unread(column, value), "is not a time: write it like 2027-01-31 14:30:00")
    return value


def end_of_day_ms(table: Table, column: Column) -> str:
    """Like `time_ms`, but a bare date stands for the last moment of its day."""
    start, parts = time_ms(table, column), _parts(column.sql)
    next_day = f"epoch_ms((to_timestamp(({start}) / 1000)::TIMESTAMP + INTERVAL 1 DAY)::TIMESTAMPTZ)"
    return f"CASE WHEN {parts}['day'] != '' AND {parts}['hour'] = '' THEN {next_day} - 1 ELSE {start} END"


def time_ms_or_null(table: Table, column: Column) -> str:
    _set_zone(table)
    cell = column.sql
    iso = f"WHEN regexp_full_match({cell}, '{_ISO}') THEN epoch_ms(TRY_CAST({cell} AS TIMESTAMPTZ))"
    if not table.one(f"SELECT 1 FROM cells WHERE NOT regexp_full_match({cell}, '{_ISO}') LIMIT 1"):
        return f"CASE {iso} END"
    _check_ten_digits(table, column)
    zones = _zone_minutes(table.spelling.timezone)
    _check_zones(table, column, zones)
    epochs = " ".join(
        f"WHEN regexp_full_match({cell}, '{digits}') THEN ({cell}::DOUBLE * {unit})::BIGINT"
        for digits, unit in _EPOCH_UNITS_MS.items()
    )
    instant = _instant_ms(_date_order(table, column), table.spelling.dates or "day-first", zones)
    return f"CASE {iso} {epochs} ELSE list_transform([{_parts(cell)}], lambda part: {instant})[1] END"


def _parts(cell: str) -> str:
    text = f"upper({cell})"
    for old, new in _REWRITES:
        text = f"regexp_replace({text}, '{old}', '{new}', 'g')"
    return f"regexp_extract({text}, '{_TIME}', {list(_PARTS)})"


def _instant_ms(order: str, dotted_order: str, zones: dict[str, int]) -> str:
    def number(name: str) -> str:
        return f"coalesce(TRY_CAST(part['{name}'] AS BIGINT), 0)"

    day = "regexp_replace(part['day'], '[-/., ]+', '/', 'g')"
    midnight = rf"""CASE
        WHEN regexp_matches(part['day'], '^\d\d?\.\d') THEN try_strptime({day}, '{_ORDERS[dotted_order]}')
        WHEN regexp_matches(part['day'], '^\d\d?[/-]\d') THEN try_strptime({day}, '{_ORDERS[order]}')
        WHEN NOT regexp_matches(part['day'], '^([03-8]|1[0-8]|2[2-9])\d{{6,}}$') THEN
            try_strptime({day}, {_CLEAR_DAYS}) END"""
    hour = f"""CASE WHEN part['half'] = '' AND {number("hour")} < 24 THEN {number("hour")}
        WHEN {number("hour")} <= 12 THEN {number("hour")} % 12 + 12 * (part['half'] = 'PM')::INT END"""
    seconds = f"({hour}) * 3600 + {number('minute')} * 60 + {number('second')}"
    local = f"({midnight} + to_milliseconds(({seconds}) * 1000 + rpad(part['fraction'], 3, '0')::INT))"
    offset = f"({number('hours')} * 60 + {number('minutes')}) * (part['sign'] || '1')::INT"
    named = " ".join(f"WHEN {literal(name)} THEN {minutes}" for name, minutes in zones.items())
    return f"""CASE
        WHEN contains(part['zone'], '/') THEN epoch_ms(timezone(part['zone'], {local}))
        WHEN part['zone'] = '' AND part['sign'] = '' THEN epoch_ms({local}::TIMESTAMPTZ)
        ELSE epoch_ms({local}) - 60000 * CASE part['zone'] WHEN '' THEN {offset} {named} END END"""


def _set_zone(table: Table) -> None:
    zone = table.spelling.timezone
    refusal = BadInput(f"--timezone {zone!r} does not name one time zone; try UTC or Europe/Paris")
    if re.fullmatch("[A-Za-z]{2}[Tt]", zone) and zone.upper() not in _ZONE_HOURS:
        raise refusal  # DuckDB would take BST for Bangladesh
    try:
        table.db.execute(f"SET GLOBAL TimeZone = {literal(zone)}")
    except duckdb.Error:
        raise refusal from None


def _zone_minutes(timezone: str) -> dict[str, int]:
    """Each abbreviation's offset. The user's own time zone settles those that it uses in winter and summer."""
    zones = {name: hours * 60 for name, hours in _ZONE_HOURS.items()}
    with suppress(ZoneInfoNotFoundError, ValueError):
        for month in (1, 7):
            day = datetime.now(ZoneInfo(timezone)).replace(month=month, day=15)
            if offset := day.utcoffset():
                zones[str(day.tzname()).upper()] = int(offset.total_seconds()) // 60
    return zones


def _check_zones(table: Table, column: Column, zones: dict[str, int]) -> None:
    cell = column.sql
    lettered = f"regexp_matches({cell}, '[A-Za-z]') AND NOT suffix({cell}, ' GMT')"
    zone = f"CASE WHEN {lettered} THEN {_parts(cell)}['zone'] END"
    query = f"SELECT {zone} AS zone, min(n) FROM cells GROUP BY 1 HAVING zone != '' ORDER BY 2 LIMIT 1000"
    for name, n in table.db.execute(query).fetchall():
        place = f"SELECT 1 FROM pg_timezone_names() WHERE upper(name) = {literal(name)}"
        if name not in zones and not ("/" in name and table.one(place)):
            advice = "write an offset such as +01:00, or give the place that uses it, like --timezone Europe/London"
            table.refuse(column, f"n = {n}", f"has a zone that does not name one place: {advice}")


def _check_ten_digits(table: Table, column: Column) -> None:
    """2027030112 is noon on 1 March 2027, or epoch seconds in 2034. Few epoch times look like dates."""
    dated = f"regexp_full_match({column.sql}, '{_TEN_DIGIT_DATE}')"
    ten_digits = rf"regexp_full_match({column.sql}, '\d{{10}}(\.\d*)?')"
    if table.one(f"SELECT avg({dated}::INT) >= 0.5 FROM cells WHERE {ten_digits}")[0]:
        cause = "may be a date and an hour, or epoch seconds: write it like 2027-01-31 14:00"
        table.refuse(column, dated, cause)


def _date_order(table: Table, column: Column) -> str:
    if table.spelling.dates:
        return table.spelling.dates
    written = (
        rf"replace(regexp_extract({column.sql}, '^(?:\pL+,? )?(\d\d?[/-]\d\d?[/-]\d{{4}})', 1), '-', '/')"
    )
    day, month = (f"try_strptime({written}, '{pattern}')" for pattern in _ORDERS.values())
    if found := table.one(
        f"SELECT {day} IS NULL FROM cells WHERE ({day} IS NULL) != ({month} IS NULL) LIMIT 1"
    ):
        return "month-first" if found[0] else "day-first"
    cause = "may have the day or the month first: give --dates day-first or --dates month-first"
    table.refuse(column, f"{day} != {month}", cause)
    return "day-first"
