"""`engine campaign`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.cli.tables import counted, print_table, progress, reads_file
from engine.core.messages import limits
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.config import Config
    from engine.files.campaign import Summary
    from engine.files.source import Source


@connected
@reads_file
def campaign(
    config: Config,
    file: Annotated[Source, Argument(help="Customers: CSV, JSON Lines or Parquet.")],
    channel: Annotated[str, Option(help="An outbound channel.")],
    run_id: Annotated[str, Option(help="Names this run, such as 2027-w01. The same name repeats it.")],
    out: Annotated[Path | None, Option(help="The offers: a .csv, .csv.gz or .parquet file.")] = None,
    limit: Annotated[int, Option(min=1, max=limits.OFFERS, help="The most offers for one customer.")] = 1,
    id_column: Annotated[str | None, Option(help="The customers' ids.", show_default="customer_id")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Predict the summary; commit and write nothing.")
    ] = False,
    explain: Annotated[bool, Option("--explain", help="Write the reasons in a column `why`.")] = False,
    json: Json = False,
) -> None:
    """Choose an offer for every customer in a file.

    Columns that the channel's rules or the setting `predictors` name become attributes, and columns like
    `score.ACTION_ID` become scores. A `candidates` column limits each customer to the actions that it lists.

    Offers use up budgets and contact limits at once. After a crash, run the same command again: it costs
    nothing more, and writes the same file. Once the offers have gone out, tell the engine with
    `engine send impressions OFFERS`.
    """
    import msgspec

    from engine.files.campaign import OFFER_COLUMNS, WHY_COLUMN, Customers, Summary, offer_rows
    from engine.files.writer import table_writer

    if dry_run and out:
        raise BadInput("a dry run writes no offers: give --out or --dry-run, not both")
    if not dry_run and (out is None or str(out) == "-"):
        raise BadInput("give --out FILE for the offers, or --dry-run")
    if out and out.resolve() == file.origin:
        raise BadInput(f"--out {out} is the customer file: give another name")
    summary = Summary()
    output = table_writer(out, OFFER_COLUMNS | (WHY_COLUMN if explain else {})) if out else nullcontext()
    with client_of(config) as client, output as write:
        with progress("Checking the file"):
            catalogue = client.catalogue()
            actions = catalogue.in_force()
            customers = Customers(file, actions, channel, id_column, catalogue.predictors)
        requests = customers.requests(run_id, limit, explain=explain)
        with progress("Deciding", customers.count) as advance:
            for decisions in client.stream_decisions(requests, dry_run=dry_run):
                summary.add(decisions)
                if write:
                    write(offer_rows(decisions))
                advance(summary.customers)
    if json:
        about = {"run_id": run_id, "dry_run": dry_run, "unused_columns": customers.unused_columns}
        about |= {"predictors": customers.predictors.names, "left_out": customers.predictors.left_out}
        print_json(about | msgspec.structs.asdict(summary))
        return
    _print(summary)
    print("\nDry run: nothing was committed or written." if dry_run else f"\nWrote {shown(out)}.")


def _print(summary: Summary) -> None:
    control = f", {summary.control:,} in the control group" if summary.control else ""
    print(f"{counted(summary.customers, 'customer')}: {summary.offered:,} with an offer{control}.")
    if summary.repeats:
        print(f"{summary.repeats:,} were decided before under this run id, and keep that decision.")
    if summary.opted_out:
        print(f"{summary.opted_out:,} of those have opted out since, and their offers are left out.")
    for title, counts in (("Action", summary.by_action), ("No offer", summary.by_reason)):
        if counts:
            print()
            ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
            rows = [(name, f"{count:,}", f"{count / summary.customers:.1%}") for name, count in ranked]
            print_table((title, "Customers", "Share"), rows)
