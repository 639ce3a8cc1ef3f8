"""A private folder and a DuckDB that spills into it, so that memory does not grow with a file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb

_MEMORY_MB, _COLUMN_MB, _WIDE = 400, 1.5, 100


class Scratch(NamedTuple):
    folder: Path
    db: duckdb.DuckDBPyConnection

    def make_room(self, columns: int) -> None:
        """DuckDB holds blocks of every column in memory while it writes a table, and cannot spill those."""
        if columns > _WIDE:
            self.db.execute(f"SET memory_limit = '{_MEMORY_MB + _COLUMN_MB * (columns - _WIDE):.0f}MB'")
            # This step of planning takes time with the square of the number of columns.
            self.db.execute("SET disabled_optimizers = 'common_subexpressions'")


@contextmanager
def scratch(memory_mb: int = _MEMORY_MB) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="engine-") as folder:
        config: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": f"{memory_mb}MB",
            "threads": 1,  # each would need buffers of its own
            "temp_directory": str(Path(folder, "spill")),
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=config) as db:
            db.execute("SET enable_progress_bar = false")
            try:
                yield Scratch(Path(folder), db)
            except duckdb.OutOfMemoryException as error:
                raise OSError(f"the table is too wide, or {folder} is full: {first_line(error)}") from None
            except duckdb.IOException as error:
                raise OSError(first_line(error)) from None


def literal(text: object) -> str:
    """Text as an SQL constant. Users' words reach a query in no other way."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
