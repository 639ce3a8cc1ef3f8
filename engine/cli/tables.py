"""What the commands that read files share: flags for a file's spelling, progress, and plain tables."""

import functools
import inspect
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from typer import Option

from engine.cli.options import parameters_of, shown

_PANEL = "Reading the file"
_PIPED_PROGRESS_S = 5


def _spelling_flags(
    encoding: Annotated[
        str | None, Option(help="Such as cp1250.", show_default="detected", rich_help_panel=_PANEL)
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Option(help="The decimal mark, if 1,234 leaves it open.", rich_help_panel=_PANEL),
    ] = None,
    dates: Annotated[
        Literal["day-first", "month-first"] | None,
        Option(help="The order, if 01/02/2027 leaves it open.", rich_help_panel=_PANEL),
    ] = None,
    timezone: Annotated[
        str, Option(help="Of times without an offset, such as Europe/Paris.", rich_help_panel=_PANEL)
    ] = "UTC",
    literal: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="A cell that means itself and not a missing value, such as NA for Namibia. Repeatable.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
) -> None:
    """Only its signature is used."""


def reads_file(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the spelling flags. The user names its `file`, and it receives an open `Source`."""
    added = parameters_of(_spelling_flags)
    parameters = [
        own.replace(annotation=Annotated[str, *own.annotation.__metadata__]) if own.name == "file" else own
        for own in parameters_of(command) + added
    ]

    @functools.wraps(command)
    def run(*first: Any, **flags: Any) -> None:
        from engine.files.source import Spelling, open_source

        flags["literal"] = tuple(flags["literal"] or ())
        spelling = Spelling(**{own.name: flags.pop(own.name) for own in added}, notify=note)
        # Ending by an exception removes the scratch copies of the user's data.
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with open_source(flags.pop("file"), spelling) as source:
                command(*first, file=source, **flags)
        finally:
            signal.signal(signal.SIGTERM, before)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def note(text: str) -> None:
    print(shown(text), file=sys.stderr, flush=True)


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Gives a function that takes the amount done: a bar in a terminal, and a line now and then in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(what, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    due = time.monotonic() + _PIPED_PROGRESS_S

    def report(done: int) -> None:
        nonlocal due
        if time.monotonic() > due:
            note(f"{what}: {done:,}" + (f" of {total:,}" if total else ""))
            due = time.monotonic() + _PIPED_PROGRESS_S

    yield report


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Aligned columns, never cut to fit: the first are text, the rest figures."""
    from tabulate import tabulate

    cells = [list(map(shown, row)) for row in rows]
    sides = ["left" if column < text_columns else "right" for column in range(len(header) if cells else 0)]
    print(tabulate(cells, header, "plain", colalign=sides, disable_numparse=True, preserve_whitespace=True))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
