"""`engine evaluate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from engine.cli.options import Json, print_json, shown
from engine.cli.tables import counted, print_table, progress, reads_file

if TYPE_CHECKING:
    from engine.core.evaluation.doubly_robust import Judgement, LoggedRows
    from engine.core.evaluation.earnings import Estimate, Evaluation, Log
    from engine.files.source import Source

_REPLAYING = "Replaying (%)"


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
    probability: Annotated[
        str | None, _column("The chance that the row's action had.", "probability")
    ] = None,
    value: Annotated[str | None, _column("What the row earned, to judge by money.")] = None,
    attributes: Annotated[
        str, _column("For the personal model: age,segment or all or all,-gender.")
    ] = "none",
    ignore: Annotated[list[str] | None, _column("Leave out of the check for randomness. Repeatable.")] = None,
    policy: Annotated[list[str] | None, Option(help="Only this policy. Repeatable.")] = None,
    rounds: Annotated[int, Option(min=1, max=1_000, help="How often a policy learns during a test.")] = 40,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same figures.")] = 0,
    json: Json = False,
) -> None:
    """Estimate what each policy would have earned on your log. It needs no Kafka.

    The log has totals (action, impressions, positives) or a row for each impression (action, outcome):

    `engine evaluate emails.csv --action segment --outcome visit`

    The log is of a randomised test, or else has each action's probability. With that, or --value or --attributes, the
    estimate is doubly robust, and the policies learn from the log's earlier rows as they would in shadow.
    """
    from typing import get_args

    from engine.core.catalogue.predictors import read_predictors
    from engine.core.catalogue.settings import PolicyName, Settings
    from engine.files.logs import read_log
    from engine.simulation.log_player import PERSONAL

    predictors = read_predictors(attributes)
    personal = [PERSONAL] if predictors else []
    named = (name for name in policy or get_args(PolicyName) if name.lower() not in personal)
    names = list(dict.fromkeys([*personal, *(Settings().changed({"policy": name}).policy for name in named)]))
    roles = {"action": action, "outcome": outcome, "impressions": impressions, "positives": positives}
    roles |= {"test": test, "time": time, "probability": probability, "value": value}
    log, rows = read_log(file, roles, ignore or (), predictors, seed)
    if rows is None:
        _replay_totals(log, names, rounds, seed, json=json)
    else:
        _judge_rows(log, rows, names, rounds, seed, by_value=bool(value), json=json)


def _replay_totals(log: Log, policies: Sequence[str], rounds: int, seed: int, *, json: bool) -> None:
    from engine.core.evaluation import earnings

    with progress(_REPLAYING, 100) as advance:
        result = earnings.evaluate(log, policies, rounds, seed, advance)
    if json:
        print_json(result)
    else:
        _print_evaluation(result)


def _judge_rows(
    log: Log, rows: LoggedRows, policies: Sequence[str], rounds: int, seed: int, *, by_value: bool, json: bool
) -> None:
    from engine.core.evaluation import doubly_robust
    from engine.simulation.log_player import play

    with progress(_REPLAYING, 100) as advance:
        plays = play(rows, policies, rounds, seed, advance)
    randomised = "not_randomised" not in log.doubts
    judged = {name: doubly_robust.judge(rows, own, randomised=randomised) for name, own in plays.items()}
    sizes = {
        "actions": len(rows.action_ids),
        "impressions": len(rows.actions),
        "positives": int(rows.positives.sum()),
    }
    earned = float(rows.rewards.sum())
    if json:
        print_json(
            {"columns": log.columns, **sizes, "earned": earned, "policies": judged, "warnings": log.doubts}
        )
        return
    money = f", worth {earned:,.2f}" if by_value else ""
    print(
        "{actions:,} actions: {impressions:,} impressions, ".format(**sizes)
        + f"{counted(sizes['positives'], 'positive')}{money}."
    )
    _print_columns(log.columns)
    _print_judged(judged, "Value" if by_value else "Positives")
    _print_warnings(log.doubts)


def _print_judged(judged: dict[str, Judgement], unit: str) -> None:
    rows = [
        (
            name,
            *(_figures(own.total, own.gain) if own.total and own.gain else "-" * 4),
            f"{own.effective_rows:,}",
        )
        for name, own in judged.items()
    ]
    print_table(("Policy", unit, "95% interval", "Over the log", "95% interval", "Effective rows"), rows)
    doubts = {name: "; ".join(own.doubts.values()) for name, own in judged.items() if own.doubts}
    _print_warnings({name: f"The log cannot answer for {name}: {text}." for name, text in doubts.items()})


def _figures(won: Estimate, gain: Estimate) -> tuple[str, str, str, str]:
    intervals = f"{won.low:z,.0f} to {won.high:z,.0f}", f"{gain.low:+z,.0f} to {gain.high:+z,.0f}"
    return f"{won.mean:,.0f}", intervals[0], f"{gain.mean:+z,.0f}", intervals[1]


def _print_columns(columns: dict[str, str]) -> None:
    print(shown("Columns: " + " ".join(f"--{role} {name!r}" for role, name in columns.items())), end="\n\n")


def _print_warnings(warnings: dict[str, str]) -> None:
    for warning in warnings.values():
        print(f"\n{shown(warning)}")


def _print_evaluation(result: Evaluation) -> None:
    tests = f" in {result.tests:,} tests" if result.tests > 1 else ""
    sizes = f"{result.impressions:,} impressions, {counted(result.positives, 'positive')}"
    print(f"{result.actions:,} actions{tests}: {sizes}.")
    _print_columns(result.columns)
    rows = []
    for name, earned in (*result.policies.items(), ("(best action, if known)", result.oracle)):
        share = f"{earned.gain.mean / result.positives:+z.1%}" if result.positives else "-"
        rows.append((name, *_figures(earned.positives, earned.gain), share))
    print_table(("Policy", "Positives", "95% interval", "Over the log", "95% interval", "Gain"), rows)
    _print_warnings(result.warnings)
