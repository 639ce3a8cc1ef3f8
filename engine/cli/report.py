"""`engine report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.cli.tables import counted, print_table
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.config import Config
    from engine.files.writer import ColumnType


@connected
def report(
    config: Config,
    by: Annotated[
        str, Option(help="Any of day, action, product, channel and group, with commas.")
    ] = "day,action",
    out: Annotated[
        Path | None, Option(help="A .csv, .csv.gz or .parquet file; `-` is CSV on standard output.")
    ] = None,
    json: Json = False,
) -> None:
    """Give exact impressions, positives and value, for a warehouse. They add up to the beliefs.

    A positive and its value count on the day of their impression, in UTC, so a day grows until its windows close.
    """
    from engine.core.evaluation.report import FIGURES, dimensions
    from engine.files.writer import table_writer

    if out and json:
        raise BadInput("give --out or --json, not both")
    names = dimensions(by)
    with client_of(config) as client:
        client.sync()
        rows = client.report(names)
    if out:
        columns: dict[str, ColumnType] = {name: "DATE" if name == "day" else "VARCHAR" for name in names}
        with table_writer(
            out, columns | {"impressions": "BIGINT", "positives": "BIGINT", "value": "DOUBLE"}
        ) as write:
            write(rows)
        if str(out) != "-":
            print(f"Wrote {counted(len(rows), 'row')} to {shown(out)}.")
    elif json:
        print_json(rows)
    elif rows:
        cells = [
            (
                *(row[name] or "-" for name in names),
                f"{row['impressions']:,}",
                f"{row['positives']:,}",
                f"{row['value']:,.2f}",
            )
            for row in rows
        ]
        print_table([name.capitalize() for name in (*names, *FIGURES)], cells, text_columns=len(names))
    else:
        print("No impressions yet.")
