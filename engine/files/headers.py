"""Which attribute a column's header stands for."""

import re
import unicodedata
from collections.abc import Iterable

from engine.errors import BadInput
from engine.files.table import Column, Table, key

_PREFIX = re.compile(r"attributes[\W_]+(?=.)", re.IGNORECASE | re.DOTALL)


def is_prefixed(header: str) -> bool:
    return bool(_PREFIX.match(header))


def bare(header: str) -> str:
    """`attributes.Age` is `Age`."""
    return header[prefix.end() :] if (prefix := _PREFIX.match(header)) else header


def plain(header: str) -> str:
    """Lower case, with `_` between words. Capitals start no word, or `PostCode` would differ from `POSTCODE`."""
    text = unicodedata.normalize("NFKC", bare(header)).casefold()
    return "_".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split())


def loose(header: str) -> str:
    """The same for all spellings of a name, with or without accents."""
    return key("".join(filter(str.isalnum, unicodedata.normalize("NFKD", bare(header)))))


class Headers:
    """Some of a table's columns, by the attribute that each may hold."""

    def __init__(self, table: Table, columns: Iterable[Column]) -> None:
        self._table = table
        self._alike: dict[str, list[Column]] = {}
        for column in columns:
            self._alike.setdefault(loose(column.name), []).append(column)

    def find_all(self, names: Iterable[str]) -> dict[str, Column]:
        return {name: column for name in names if (column := self._find(name))}

    def _find(self, name: str) -> Column | None:
        """Of several columns, the one whose spelling is nearest."""
        alike = self._alike.get(loose(name), [])
        for spelling in (loose, plain, lambda text: bare(text).casefold(), bare):
            if len(same := [column for column in alike if spelling(column.name) == spelling(name)]) == 1:
                return same[0]
        if alike:
            raise clash(self._table, name, alike[0], alike[1])
        return None


def clash(table: Table, name: str, one: Column, other: Column) -> BadInput:
    return BadInput(
        f"{table.name}: more than one column is named {name!r} ({one.name!r} and {other.name!r}): "
        "rename or remove one"
    )
