"""`engine import`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.cli.tables import counted, note, print_table, progress, reads_file
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.client import Client
    from engine.config import Config
    from engine.files.history.report import Meaning, Reconciliation
    from engine.files.pega.models import Models
    from engine.files.source import Source

app = Typer(no_args_is_help=True, help="Move in from another system: its history, or Pega's models.")

File = Annotated["Source", Argument(help="CSV, JSON Lines or Parquet, zipped or not; `-` is standard input.")]
Words = list[str] | None


def _outcome(text: str) -> Any:
    return Option(metavar="WORD", help=f"{text} Repeatable.", rich_help_panel="Outcomes")


def _choice(flag: str, text: str) -> Any:
    return Option(flag, help=text, rich_help_panel="When a check stops the import")


@app.command()
@connected
@reads_file
def history(
    config: Config,
    file: File,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and count; send nothing.")] = False,
    positive: Annotated[Words, _outcome("The customer took the offer.")] = None,
    negative: Annotated[Words, _outcome("The customer declined.")] = None,
    no_response: Annotated[Words, _outcome("An impression that got no answer.")] = None,
    impression: Annotated[Words, _outcome("An impression whose responses have rows of their own.")] = None,
    ignore: Annotated[Words, _outcome("Leave these rows out.")] = None,
    skip_unknown_actions: Annotated[
        bool, _choice("--skip-unknown-actions", "Leave out actions that have not been put.")
    ] = False,
    skip_orphans: Annotated[
        bool, _choice("--skip-orphans", "Leave out responses without an impression.")
    ] = False,
    late_as_negative: Annotated[
        bool, _choice("--late-as-negative", "Count positives after the response window as live traffic does.")
    ] = False,
    keep_outcomes: Annotated[
        bool, _choice("--keep-outcomes", "Leave outcomes that can no longer change as they were imported.")
    ] = False,
    no_overlap: Annotated[
        bool, _choice("--no-overlap", "Take rows for new where they cannot be told from earlier ones.")
    ] = False,
    json: Json = False,
) -> None:
    """Learn from past impressions and their outcomes. Put the actions first.

    Columns: customer_id, action_id and outcome (positive, negative, 1, 0, or empty for no response); and if
    you have them, time, response_time, request_id, group and score. Columns that the setting `predictors` names
    are learned from too. Pega's interaction history is read as it is exported.

    An import cannot be undone, so anything that would bias a rate stops it before it sends. Run it again after an
    interruption, or on a longer export: no row counts twice.
    """
    from engine.clock import now_ms
    from engine.files.history.importing import import_history
    from engine.files.history.report import Choices
    from engine.files.history.rows import HistoryFile
    from engine.kafka.cluster import explained

    words: dict[Meaning, Words] = {"positive": positive, "negative": negative, "no-response": no_response}
    outcomes = _outcomes(words | {"impression": impression, "ignore": ignore})
    choices = Choices(
        outcomes, skip_unknown_actions, skip_orphans, late_as_negative, keep_outcomes, no_overlap
    )
    with client_of(config) as client:
        with progress("Checking the file"):
            catalogue = client.catalogue()
            actions = catalogue.in_force()
            rows = HistoryFile(file, actions, choices, now_ms(), catalogue.predictors)
        result = rows.result
        with progress("Importing", result.read) as advance, explained():
            import_history(client.cluster, rows, client.settings().grace_ms, advance, dry_run=dry_run)
        if (result.counted or result.turned_positive) and not dry_run:
            _await_beliefs(client)
    if json:
        print_json(result)
    if result.refused:
        causes = (
            f"- {counted(own.rows, 'row')} ({own.reason}), first {shown(own.example)}."
            for own in result.refused
        )
        raise BadInput("\n".join(["nothing was imported, because of:", *causes]))
    if not json:
        _print_history(result, dry_run)


@app.command()
@connected
@reads_file
def pega(
    config: Config,
    file: File,
    direction: Annotated[
        Words,
        Option(metavar="[CHANNEL=]WAY", help="For models that state none, such as web=inbound. Repeatable."),
    ] = None,
    response_window: Annotated[
        str | None, Option(metavar="DURATION", help="Give every action in the file this one, such as 1d.")
    ] = None,
    no_priors: Annotated[
        bool, Option("--no-priors", help="Set no priors, if you will import the history behind them.")
    ] = False,
    out: Annotated[
        Path | None, Option(help="Only write the actions to a .json or .csv file, to edit and put later.")
    ] = None,
    json: Json = False,
) -> None:
    """Turn an export of Pega's adaptive model snapshots into paused actions, named like `email/GoldCard`.

    Each model's latest positives and negatives become the action's `prior`, and the reach that they have
    earned its `min_reach`. An action that is already here keeps all its other fields, such as status and rules.
    Given interaction history, it adds the actions that are named there and have no model.
    """
    from msgspec.structs import replace

    from engine.core.catalogue.changes import as_change
    from engine.core.catalogue.settings import Settings
    from engine.core.messages.times import duration_ms
    from engine.files.catalogue import write_actions
    from engine.files.pega.models import read_models
    from engine.files.pega.subjects import Directory

    if json and str(out) == "-":
        raise BadInput("--out - and --json both write to standard output: give one of them")
    if out and out.resolve() == file.origin:
        raise BadInput(f"--out {out} is the export itself: give another name")
    changes: dict[str, Any] = {"prior": None} if no_priors else {}
    if response_window is not None:
        duration_ms(response_window, "--response-window")
        changes["response_window"] = response_window
    with nullcontext() if out else client_of(config) as client:
        settings = client.settings() if client else Settings().changed(config.shared)
        known = Directory(client.actions(include_retired=True).values() if client else ())
        models = read_models(file, settings, known, _directions(direction or []))
        models.actions = [replace(action, **changes) for action in models.actions]
        if client:
            client.put_actions(
                filter(None, (as_change(known.actions.get(str(a.action_id)), a) for a in models.actions))
            )
        elif out:
            write_actions(out, models.actions)
    for model in models.left_out:
        note(
            f"Left out {model.name or 'a model'}{f' ({model.model_id})' if model.model_id else ''}, {model.cause}."
        )
    if json:
        print_json(models)
    elif str(out) != "-":
        _print_models(models, out)


def _outcomes(words: dict[Meaning, Words]) -> dict[str, Meaning]:
    outcomes: dict[str, Meaning] = {}
    for kind, own in words.items():
        for word in own or ():
            if (other := outcomes.setdefault(word.strip().lower(), kind)) != kind:
                raise BadInput(f"{word!r} is given to both --{other} and --{kind}")
    return outcomes


def _directions(texts: list[str]) -> dict[str, str]:
    directions: dict[str, str] = {}
    for text in texts:
        channel, _, way = (part.strip() for part in text.lower().rpartition("="))
        if way not in ("inbound", "outbound") or directions.setdefault(channel, way) != way:
            raise BadInput(f"--direction {text!r}: give each channel one, like web=inbound or email=outbound")
    return directions


def _await_beliefs(client: Client) -> None:
    try:
        if client.progress():
            with progress("Waiting for the beliefs"):
                client.sync()
        else:
            note("The rows are safe in Kafka, and will show in the beliefs once a worker runs.")
    except TimeoutError as error:
        note(f"The rows are safe in Kafka, but {error}")


def _print_history(result: Reconciliation, dry_run: bool) -> None:
    late = f", {result.late:,} more after the response window" if result.late else ""
    turned = f" ({result.turned_positive:,} of them positive since)" if result.turned_positive else ""
    lines = [
        (result.read, "rows read"),
        (result.counted, f"{'to count' if dry_run else 'counted'} ({result.positives:,} positive{late})"),
        (result.imported_before, f"imported before{turned}"),
        (result.repeats, "belong to the same impression as another row"),
        *((own.rows, f"skipped ({own.reason}), first {own.example}") for own in result.skipped),
    ]
    for count, text in lines:
        print(f"{count:>{len(f'{result.read:,}')},} {shown(text)}")
    if dry_run:
        print("\nDry run: nothing was sent.")


def _print_models(models: Models, out: Path | None) -> None:
    rows = []
    for action in models.actions:
        counts = (
            (f"{action.prior.positives:,.0f}", f"{action.prior.negatives:,.0f}") if action.prior else "--"
        )
        reach = 1 if action.direction == "inbound" else action.min_reach
        rows.append(
            (
                str(action.action_id),
                action.status or "kept",
                *counts,
                "-" if reach is None else f"{reach:.0%}",
            )
        )
    print_table(("Action", "Status", "Positives", "Negatives", "Reach"), rows, text_columns=2)
    actions = counted(len(models.actions), "action")
    left_out = f" Left out {counted(len(models.left_out), 'model')}." if models.left_out else ""
    done = f"Wrote {actions} to {shown(out)}" if out else f"Put {actions}"
    print(f"\n{done}, from {counted(models.snapshots, 'row')}.{left_out}")
    if any(action.status for action in models.actions):
        print(
            "Pega's rules are not imported, so new actions are paused. Add theirs, then `engine actions resume`."
        )
