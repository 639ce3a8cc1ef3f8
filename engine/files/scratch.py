"""A private folder and a DuckDB that spills into it, so that memory does not grow with a file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb


class Scratch(NamedTuple):
    folder: Path
    db: duckdb.DuckDBPyConnection


@contextmanager
def scratch(memory_mb: int = 400) -> Iterator[Scratch]:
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
