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

from engine.files.scratch import literal, scratch
from engine.files.table import FORMULA

Kind = Literal["VARCHAR", "BIGINT", "DOUBLE"]
Rows = Sequence[Mapping[str, object] | msgspec.Struct]

_FORMATS = {".csv": "FORMAT csv", ".csv.gz": "FORMAT csv, COMPRESSION gzip", ".parquet": "FORMAT parquet"}


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(tuple(_FORMATS))


@contextmanager
def table_writer(path: Path, columns: Mapping[str, Kind]) -> Iterator[Callable[[Rows], object]]:
    """Gives a function that adds rows. The name's ending picks the format; `-` is CSV on standard output."""
    name = ".csv" if str(path) == "-" else path.name.lower()
    options = next((options for ending, options in _FORMATS.items() if name.endswith(ending)), None)
    if options is None:
        raise ValueError(
            f"cannot tell which format {path} should have: end its name in {', '.join(_FORMATS)}"
        )
    with replacing(path) as draft, scratch(memory_mb=200) as space:
        rows_path, encode = space.folder / "rows.jsonl", msgspec.json.Encoder().encode_lines
        with rows_path.open("wb") as rows:
            yield lambda batch: rows.write(encode(batch))
        texts = [name for name, kind in columns.items() if kind == "VARCHAR" and "csv" in options]
        cells = [_defused(f'"{name}"') if name in texts else f'"{name}"' for name in columns]
        read = f"read_json({literal(rows_path)}, format = 'newline_delimited', columns = {dict(columns)})"
        space.db.execute(f"COPY (SELECT {', '.join(cells)} FROM {read}) TO {literal(draft)} ({options})")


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
        raise ValueError(f"cannot write {path}: it is not a plain file")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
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
