"""The one writer of tables. A file appears whole or not at all, and no CSV cell runs as a formula."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from engine.errors import BadInput
from engine.files.scratch import Scratch, literal, scratch
from engine.files.table import FORMULA

ColumnType = Literal["VARCHAR", "BIGINT", "DOUBLE", "DATE"]
FileRows = Sequence[Mapping[str, object] | msgspec.Struct]

_FORMATS = {".csv": "FORMAT csv", ".csv.gz": "FORMAT csv, COMPRESSION gzip", ".parquet": "FORMAT parquet"}
_PART_BYTES = 4 << 20


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(tuple(_FORMATS))


@contextmanager
def table_writer(path: Path, columns: Mapping[str, ColumnType]) -> Iterator[Callable[[FileRows], object]]:
    """Gives a function that adds rows. The name's ending picks the format; `-` is CSV on standard output."""
    name = ".csv" if str(path) == "-" else path.name.lower()
    options = next((options for ending, options in _FORMATS.items() if name.endswith(ending)), None)
    if options is None:
        raise BadInput(f"cannot tell which format {path} should have: end its name in {', '.join(_FORMATS)}")
    with replacing(path) as draft, scratch(memory_mb=200) as space:
        parts = _Parts(space, columns, options)
        yield parts.add
        parts.join(draft)


class _Parts:
    """Rows are converted while more are still coming, so that little is left to do at the end."""

    def __init__(self, space: Scratch, columns: Mapping[str, ColumnType], options: str) -> None:
        self._space, self._options, self._csv = space, options, "csv" in options
        self._lines, self._paths = bytearray(), list[Path]()
        texts = [name for name, kind in columns.items() if kind == "VARCHAR" and self._csv]
        cells = ", ".join(_defused(f'"{name}"') if name in texts else f'"{name}"' for name in columns)
        self._rows = space.folder / "rows.jsonl"
        read = f"read_json({literal(self._rows)}, format = 'newline_delimited', columns = {dict(columns)})"
        self._query = f"SELECT {cells} FROM {read}"

    def add(self, rows: FileRows) -> None:
        self._lines += msgspec.json.Encoder().encode_lines(rows)
        if len(self._lines) > _PART_BYTES:
            self._convert()

    def join(self, target: Path) -> None:
        self._convert()
        if not self._csv:
            parts = ", ".join(map(literal, self._paths))
            self._space.db.execute(
                f"COPY (FROM read_parquet([{parts}])) TO {literal(target)} ({self._options})"
            )
            return
        with target.open("wb") as whole:  # gzip files can be joined like this too
            for path in self._paths:
                whole.write(path.read_bytes())

    def _convert(self) -> None:
        self._rows.write_bytes(self._lines)
        self._lines.clear()
        options = self._options + (", HEADER false" if self._csv and self._paths else "")
        self._paths.append(self._space.folder / f"part-{len(self._paths)}")
        self._space.db.execute(f"COPY ({self._query}) TO {literal(self._paths[-1])} ({options})")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` if all goes well. A bad path fails before any work is done."""
    if str(path) == "-":
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            with draft.open("rb") as written:
                shutil.copyfileobj(written, sys.stdout.buffer)
        return
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise BadInput(f"cannot write {path}: it is not a plain file")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _defused(cell: str) -> str:
    formula = f"regexp_matches({cell}, {literal('^' + FORMULA)})"
    return f"CASE WHEN {formula} THEN chr(39) || {cell} ELSE {cell} END AS {cell}"
