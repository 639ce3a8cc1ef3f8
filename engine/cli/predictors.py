"""`engine predictors`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.cli.tables import counted, print_table
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.config import Config
    from engine.core.learning.personal.report import ChannelPredictors, Level

_ATTRIBUTES, _ACTIONS, _LIKES = 10, 20, 2
_LEAST_IMPORTANCE, _LEAST_LIFT = 0.01, 1.1


@connected
def predictors(
    config: Config,
    channel: Annotated[str | None, Option(help="Only this channel.")] = None,
    action: Annotated[str | None, Option(help="This action's lift for each range and level.")] = None,
    json: Json = False,
) -> None:
    """Show which attributes matter, who likes each action, and how well the personal model predicts.

    Switch the model on with `engine configure predictors=all`. A lift of 2 doubles the odds of a positive. AUC and
    calibration are measured on outcomes before the model learns from them: an AUC of 0.5 is chance, and a
    calibration of 1 is right.
    """
    with client_of(config, create_topics=False) as client:
        catalogue, reports = client.catalogue(), client.predictors()
    if action is not None:
        if (known := catalogue.get(action)) is None:
            raise BadInput(f"action {action!r} has not been put")
        if channel not in (None, known.channel):
            raise BadInput(f"action {action!r} is on channel {known.channel!r}")
        channel = known.channel
    if channel is not None and channel not in catalogue.channels:
        raise BadInput(
            f"no channel {channel!r}; the channels are {', '.join(catalogue.channels) or 'none yet'}"
        )
    reports = {name: report for name, report in reports.items() if channel in (None, name)}
    if json:
        print_json({name: _only(report, action) for name, report in reports.items()})
        return
    if not catalogue.predictors:
        print("No attribute is a predictor. To learn from them all, run `engine configure predictors=all`.")
    elif not reports:
        print("No model yet: it needs impressions whose requests had attributes, and a worker that trains.")
    for number, report in enumerate(reports.values()):
        sizes = f"{counted(report.examples, 'example')}, {counted(report.positives, 'positive')}"
        print("\n" * bool(number) + f"{shown(report.channel)}: {report.detail} It has {sizes}.")
        if report.attributes and report.state != "learning":
            if action is None:
                _print_channel(report)
            else:
                _print_action(report, action)


def _only(report: ChannelPredictors, action: str | None) -> ChannelPredictors:
    if action is not None:
        report.actions = {name: own for name, own in report.actions.items() if name == action}
        for predictor in report.attributes.values():
            predictor.actions = {name: own for name, own in predictor.actions.items() if name == action}
    return report


def _print_channel(report: ChannelPredictors) -> None:
    ranked = [item for item in report.attributes.items() if item[1].importance >= _LEAST_IMPORTANCE]
    print()
    rows = [(name, f"{own.importance:.0%}", _figure(own.auc)) for name, own in ranked[:_ATTRIBUTES]]
    print_table(("Attribute", "Importance", "AUC alone"), rows)
    if more := len(report.attributes) - len(rows):
        print(f"and {more:,} more, which matter less")

    busiest = sorted(report.actions.items(), key=lambda item: -item[1].positives)
    table = [
        (name, _likes(report, name), f"{own.positives:,}", _figure(own.auc), _figure(own.calibration))
        for name, own in busiest[:_ACTIONS]
    ]
    print()
    print_table(
        ("Action", "Liked by (lift)", "Tested positives", "AUC", "Calibration"), table, text_columns=2
    )
    more = len(busiest) - len(table)
    print(f"and {more:,} more. " * bool(more) + "For each range and level, with counts, give --action.")


def _print_action(report: ChannelPredictors, action: str) -> None:
    if accuracy := report.actions.get(action):
        figures = f"AUC {_figure(accuracy.auc)}, calibration {_figure(accuracy.calibration)}"
        print(f"{shown(action)}: {figures}, on {counted(accuracy.positives, 'positive')} before learning.")
    rows = [
        (name, level.level, f"{level.lift:.2f}", f"{level.impressions:,}", f"{level.positives:,}")
        for name, predictor in report.attributes.items()
        if predictor.importance >= _LEAST_IMPORTANCE
        for level in predictor.actions.get(action, ())
    ]
    if not rows:
        print(
            f"{shown(action)} has no tastes of its own yet, and takes those that the channel's actions share."
        )
        return
    print()
    print_table(("Attribute", "Range or level", "Lift", "Impressions", "Positives"), rows, text_columns=2)


def _likes(report: ChannelPredictors, action: str) -> str:
    """Each attribute's level that adds the most positives, so that a tiny level with a large lift does not lead."""

    def added(level: Level) -> float:
        return level.positives * (1 - 1 / level.lift)

    best = [
        (name, max(levels, key=added))
        for name, predictor in report.attributes.items()
        if (levels := predictor.actions.get(action))
    ]
    best = sorted((own for own in best if own[1].lift >= _LEAST_LIFT), key=lambda own: -added(own[1]))
    return ", ".join(f"{name} {level.level} ({level.lift:.1f})" for name, level in best[:_LIKES]) or "-"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
