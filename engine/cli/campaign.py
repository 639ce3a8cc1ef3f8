"""`engine campaign`."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.cli.tables import counted, print_table, progress, reads_file
from engine.core.messages import limits
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.client import Client
    from engine.config import Config
    from engine.core.catalogue.drafts import Draft
    from engine.files.offers import Forecast, Summary
    from engine.files.source import Source

_WHAT_IF = "What if"


@connected
@reads_file
def campaign(
    config: Config,
    file: Annotated[Source, Argument(help="Customers: CSV, JSON Lines or Parquet.")],
    channel: Annotated[str, Option(help="An outbound channel.")],
    run_id: Annotated[
        str | None, Option(help="Names this run, such as 2027-w01. The same name repeats it.")
    ] = None,
    out: Annotated[Path | None, Option(help="The offers: a .csv, .csv.gz or .parquet file.")] = None,
    limit: Annotated[int, Option(min=1, max=limits.OFFERS, help="The most offers for one customer.")] = 1,
    id_column: Annotated[str | None, Option(help="The customers' ids.", show_default="customer_id")] = None,
    explain: Annotated[bool, Option("--explain", help="Write the reasons in a column `why`.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Predict the run, and commit nothing.", rich_help_panel=_WHAT_IF)
    ] = False,
    actions: Annotated[
        Path | None,
        Option(metavar="DRAFT", help="Compare with a run after putting this file.", rich_help_panel=_WHAT_IF),
    ] = None,
    at: Annotated[
        str | None,
        Option(metavar="DATE", help="Run as if it were this later time.", rich_help_panel=_WHAT_IF),
    ] = None,
    json: Json = False,
) -> None:
    """Choose an offer for every customer in a file.

    Columns that the channel's rules or the setting `predictors` name become attributes, and columns like
    `score.ACTION_ID` become scores. A `candidates` column limits each customer to the actions that it lists, and a
    `baseline` column gives your present system's choice.

    Offers use up budgets and contact limits at once. After a crash, run the same command again: it costs
    nothing more, and writes the same file. Once the offers have gone out, tell the engine with
    `engine send impressions OFFERS`.
    """
    import msgspec

    from engine.clock import now_ms
    from engine.files import offers
    from engine.files.campaign import Customers
    from engine.files.drafts import read_drafts
    from engine.files.writer import table_writer

    if not dry_run and (actions or at):
        raise BadInput("--actions and --at ask what would happen: give --dry-run too")
    if (not dry_run and out is None) or str(out) == "-":
        raise BadInput("give --out FILE for the offers, or --dry-run")
    if not dry_run and run_id is None:
        raise BadInput("give --run-id a name for this run, such as 2027-w01")
    if out and out.resolve() in (file.origin, actions and actions.resolve()):
        raise BadInput(
            f"--out {out} is the {'customer file' if out.resolve() == file.origin else 'draft'}: give another name"
        )
    columns = offers.forecast_columns(compared=bool(actions)) if dry_run else offers.OFFER_COLUMNS
    output = table_writer(out, columns | (offers.WHY_COLUMN if explain else {})) if out else nullcontext()
    with client_of(config) as client, output as write:
        with progress("Checking the file"):
            present = client.catalogue()
            drafts = read_drafts(actions, at, file.spelling, present)
            catalogues = [draft.applied(present, now_ms()) for draft in drafts]
            in_force = [action for catalogue in catalogues for action in catalogue.in_force()]
            customers = Customers(file, in_force, channel, id_column, present.predictors)
            customers.check_baseline(present.settings.baseline_share)
        requests = customers.requests(
            os.urandom(4).hex() if run_id is None else run_id, limit, explain=explain
        )
        forecasts = (
            [offers.Forecast(catalogue, client.beliefs()) for catalogue in catalogues] if dry_run else []
        )
        with progress("Deciding", customers.count) as advance:
            if dry_run:
                summary = _rehearse(client, requests, drafts, forecasts, write, advance)
            else:
                summary = _run(client, requests, write, advance)
    if json:
        about: dict[str, object] = {
            "run_id": run_id,
            "dry_run": dry_run,
            "unused_columns": customers.unused_columns,
        }
        about |= {"predictors": customers.predictors.names, "left_out": customers.predictors.left_out}
        about |= msgspec.structs.asdict(summary) | (forecasts[0].expected() if forecasts else {})
        for forecast in forecasts[1:]:
            about["present"] = msgspec.structs.asdict(forecast.summary) | forecast.expected()
        print_json(about)
        return
    _print_customers(summary)
    if len(forecasts) > 1 or any(len(own.untried) < len(summary.by_action) for own in forecasts):
        _print_forecasts(forecasts)
    else:  # a real run, or one of which nothing can be expected yet
        _print_shares(summary)
    print(
        "\n"
        + "Dry run: nothing was committed. " * dry_run
        + (f"Wrote {shown(out)}." if out else "No file was written.")
    )


def _run(
    client: Client, requests: Iterator[list[bytes]], write: Any, advance: Callable[[int], object]
) -> Summary:
    from engine.files.offers import Summary, offer_rows

    summary = Summary()
    for decisions in client.stream_decisions(requests):
        summary.add(decisions)
        write(offer_rows(decisions))
        advance(summary.customers)
    return summary


def _rehearse(
    client: Client,
    requests: Iterator[list[bytes]],
    drafts: list[Draft],
    forecasts: list[Forecast],
    write: Any,
    advance: Callable[[int], object],
) -> Summary:
    from engine.files.offers import forecast_rows

    copies = zip(tee(requests, len(drafts)), drafts, strict=True)
    for runs in zip(*(client.stream_decisions(own, dry_run=draft) for own, draft in copies), strict=True):
        for forecast, decisions in zip(forecasts, runs, strict=True):
            forecast.add(decisions)
        if write:
            write(list(forecast_rows(forecasts, runs)))
        advance(forecasts[0].summary.customers)
    return forecasts[0].summary


def _print_customers(summary: Summary) -> None:
    groups = {"control": summary.control, "holdout": summary.holdout, "baseline": summary.baseline}
    others = "".join(f", {count:,} in the {name} group" for name, count in groups.items() if count)
    print(f"{counted(summary.customers, 'customer')}: {summary.offered:,} with an offer{others}.")
    if summary.baseline:
        print(
            f"For {summary.otherwise / summary.baseline:.1%} of the baseline group, the engine would choose otherwise."
        )
    if summary.repeats:
        print(f"{summary.repeats:,} were decided before under this run id, and keep that decision.")
    if summary.opted_out:
        print(f"{summary.opted_out:,} of those have opted out since, and their offers are left out.")


def _print_shares(summary: Summary) -> None:
    for title, counts in (("Action", summary.by_action), ("No offer", summary.by_reason)):
        if counts:
            print()
            rows = [
                (name, f"{counts[name]:,}", f"{counts[name] / summary.customers:.1%}")
                for name in _ranked([counts])
            ]
            print_table((title, "Customers", "Share"), rows)


def _print_forecasts(forecasts: list[Forecast]) -> None:
    """The first is the draft's, if there are two."""
    from engine.files.table import some

    labels = ("Draft", "Present") if len(forecasts) > 1 else ("Customers",)

    def figures(own: Forecast, name: str) -> tuple[float, ...]:
        return own.summary.by_action[name], own.positives[name], own.value(name, own.positives[name])

    table = {
        name: [n for own in forecasts for n in figures(own, name)]
        for name in _ranked([own.summary.by_action for own in forecasts])
    }
    if table:
        rows = [*table.items(), ("(all)", [sum(column) for column in zip(*table.values(), strict=True)])]
        print()
        header = [title for label in labels for title in (label, "Positives", "Value")]
        print_table(("Action", *header), [(name, *(f"{n:,.0f}" for n in numbers)) for name, numbers in rows])
        print("Positives are what the propensities expect, and Value is those times each action's `value`.")
    if untried := sorted({name for own in forecasts for name in own.untried}):
        print(shown(f"Not tried yet, so their figures are only guesses: {some(untried)}."))
    reasons = [own.summary.by_reason for own in forecasts]
    if any(reasons):
        print()
        print_table(
            ("No offer", *labels),
            [(name, *(f"{own[name]:,}" for own in reasons)) for name in _ranked(reasons)],
        )


def _ranked(counts: list[Counter[str]]) -> list[str]:
    return sorted(
        {name for own in counts for name in own}, key=lambda name: ([-own[name] for own in counts], name)
    )
