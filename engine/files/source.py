"""A user's file as bytes or as text, wherever it comes from and however it is packed."""

import gzip
import io
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO, Literal

import chardet

from engine.errors import BadInput
from engine.files.archive import unpack
from engine.files.scratch import Scratch, scratch

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]
"""What spreadsheets save. Narrowing the choice makes a guess from a few accents much safer."""
_SAMPLE_LINES, _LINE_BYTES = 200, 1 << 12


@dataclass(frozen=True)
class Spelling:
    """What a user can say about a file that does not say it itself."""

    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    timezone: str = "UTC"
    literal: tuple[str, ...] = ()
    """Cells that mean themselves, though they look like a missing value or a footer."""
    notify: Callable[[str], object] = lambda _: None


class Source:
    def __init__(self, name: str, path: Path, spelling: Spelling, space: Scratch) -> None:
        self.name, self.path, self.spelling, self.space = name, path, spelling, space
        with path.open("rb") as file:
            self._magic = file.read(4)
        if self._magic == b"\xd0\xcf\x11\xe0":
            raise BadInput(f"{name} is a workbook: save the sheet as CSV")
        self.origin = path.resolve()
        if self._magic == b"PK\x03\x04":
            self.path = space.folder / "unpacked"
            unpack(name, path, self.path)
            with self.path.open("rb") as file:
                self._magic = file.read(4)
        if self.is_parquet and spelling.encoding:
            raise BadInput(f"{name} is Parquet, which has its own encoding: leave out --encoding")

    @property
    def is_parquet(self) -> bool:
        return self._magic == b"PAR1"

    @cached_property
    def is_json(self) -> bool:
        if self.is_parquet:
            return False
        with self.text() as text:
            return bool(re.match(r"\s*(\{|\[\s*[{\]])", text.read(1 << 16)))

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The text, with every kind of line end as a newline."""
        try:
            with io.TextIOWrapper(self._bytes(), self._encoding) as text:
                yield text
        except UnicodeError as error:
            raise BadInput(f"{self.name} is not all in one encoding ({error}): give --encoding") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BadInput(f"{self.name} is a damaged gzip file: {error}") from None

    def _bytes(self) -> gzip.GzipFile | io.BufferedReader:
        return gzip.open(self.path) if self._magic.startswith(b"\x1f\x8b") else self.path.open("rb")

    @cached_property
    def _encoding(self) -> str:
        if name := self.spelling.encoding:
            try:
                return "utf_8_sig" if "é".encode(name, "ignore") == "é".encode() else name
            except LookupError:
                raise BadInput(f"--encoding {name!r} is not an encoding; try utf-8 or cp1252") from None
        # Plain ASCII tells nothing, so the sample is the header and the first lines that hold anything else.
        with self._bytes() as file:
            header, lines = file.readline(_LINE_BYTES), iter(partial(file.readline, _LINE_BYTES), b"")
            telling = (line for line in lines if not line.isascii() or 0 in line)
            sample = header + b"".join(islice(telling, _SAMPLE_LINES))
        if sample.isascii() and 0 not in sample:
            return "utf_8"
        found = chardet.detect(sample, compat_names=False, include_encodings=_ENCODINGS)["encoding"]
        if not found:
            raise BadInput(f"{self.name} is not text in an encoding that is known here: give --encoding")
        if not found.startswith("utf"):
            self.spelling.notify(f"Reading {self.name} as {found}; if that is wrong, give --encoding.")
        return found


@contextmanager
def open_source(path: str | Path, spelling: Spelling | None = None) -> Iterator[Source]:
    """`-` is standard input. It and any other pipe are copied first, since a file is checked before use."""
    name, file = str(path), Path(path)
    if name != "-" and (file.is_dir() or not file.exists()):
        raise BadInput(f"{name} is a folder, not a file" if file.is_dir() else f"{name} does not exist")
    with scratch() as space:
        held = space.folder / "source"
        if name != "-" and file.is_file():
            held.symlink_to(file.resolve())  # under its own name, DuckDB would take `[1]` for a pattern
        else:
            with held.open("wb") as copy, sys.stdin.buffer if name == "-" else file.open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        yield Source("standard input" if name == "-" else name, held, spelling or Spelling(), space)
