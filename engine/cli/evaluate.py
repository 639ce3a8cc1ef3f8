"""`engine evaluate`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from engine.cli.options import Json, print_json, shown
from engine.cli.tables import counted, print_table, progress, reads_file

if TYPE_CHECKING:
    from engine.core.evaluation.earnings import Evaluation
    from engine.files.source import Source


def _column(text: str, usual: str | bool = False) -> Any:
    return Option(metavar="COLUMN", help=text, show_default=usual, rich_help_panel="Columns")


@reads_file
def evaluate(
    file: Annotated[Source, Argument(help="The log: CSV, JSON Lines or Parquet.")],
    action: Annotated[str | None, _column("What was shown.", "action_id, action or arm")] = None,
    outcome: Annotated[str | None, _column("In a log of rows: 1 or 0.", "outcome or clicked")] = None,
    impressions: Annotated[str | None, _column("In a log of totals.", "impressions")] = None,
    positives: Annotated[str | None, _column("In a log of totals.", "positives or clicks")] = None,
    test: Annotated[str | None, _column("Splits the log into separate tests.", "test_id")] = None,
    time: Annotated[str | None, _column("To check that the split held still.", "time or date")] = None,
    ignore: Annotated[list[str] | None, _column("Leave out of the check for randomness. Repeatable.")] = None,
    policy: Annotated[list[str] | None, Option(help="Only this policy. Repeatable.")] = None,
    rounds: Annotated[int, Option(min=1, max=1_000, help="How often a policy learns during a test.")] = 40,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same figures.")] = 0,
    json: Json = False,
) -> None:
    """Estimate what each policy would have earned on the log of a randomised test. It needs no Kafka.

    The log has totals (action, impressions, positives) or a row for each impression (action, outcome):

    `engine evaluate emails.csv --action segment --outcome visit`
    """
    from typing import get_args

    from engine.core.catalogue.settings import PolicyName, Settings
    from engine.core.evaluation import earnings
    from engine.files.logs import read_log

    names = [Settings().changed({"policy": name}).policy for name in policy or get_args(PolicyName)]
    roles = {"action": action, "outcome": outcome, "impressions": impressions, "positives": positives}
    log = read_log(file, roles | {"test": test, "time": time}, ignore or ())
    with progress("Replaying (%)", 100) as advance:
        result = earnings.evaluate(log, list(dict.fromkeys(names)), rounds, seed, advance)
    print_json(result) if json else _print(result)


def _print(result: Evaluation) -> None:
    tests = f" in {result.tests:,} tests" if result.tests > 1 else ""
    sizes = f"{result.impressions:,} impressions, {counted(result.positives, 'positive')}"
    print(f"{result.actions:,} actions{tests}: {sizes}.")
    print(
        shown("Columns: " + " ".join(f"--{role} {name!r}" for role, name in result.columns.items())),
        end="\n\n",
    )
    rows = []
    for name, earned in (*result.policies.items(), ("(best action, if known)", result.oracle)):
        won, gain = earned.positives, earned.gain
        share = f"{gain.mean / result.positives:+z.1%}" if result.positives else "-"
        intervals = f"{won.low:z,.0f} to {won.high:z,.0f}", f"{gain.low:+z,.0f} to {gain.high:+z,.0f}"
        rows.append((name, f"{won.mean:,.0f}", intervals[0], f"{gain.mean:+z,.0f}", intervals[1], share))
    print_table(("Policy", "Positives", "95% interval", "Over the log", "95% interval", "Gain"), rows)
    for warning in result.warnings.values():
        print(f"\n{shown(warning)}")
