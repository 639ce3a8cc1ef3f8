"""The `engine` command."""

import io
import sys

import typer

from engine.cli import (
    actions,
    broker,
    campaign,
    customer,
    dead_letters,
    demo,
    evaluate,
    imports,
    lift,
    predictors,
    report,
    send,
    simulate,
    status,
    topics,
    worker,
)
from engine.cli.process import tune_for_batches
from engine.errors import BadInput, EngineError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    help="Pick the next best action for each customer, and learn from what they do.\n\n"
    "Start with `engine demo`. Then run `engine broker` and `engine worker`, and add your own actions with "
    "`engine actions put`.",
)
app.command()(demo.demo)
app.command()(broker.broker)
app.command()(worker.worker)
app.command()(simulate.simulate)
app.command()(status.status)
app.command()(status.configure)
app.command()(topics.tail)
app.command()(topics.topics)
app.command()(dead_letters.dead_letters)
app.command()(lift.lift)
app.command()(report.report)
app.command()(predictors.predictors)
app.command()(customer.customer)
app.add_typer(actions.app, name="actions")
app.command()(send.send)
app.command()(campaign.campaign)
app.add_typer(imports.app, name="import")
app.command()(evaluate.evaluate)


def main() -> None:
    tune_for_batches()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for users' text that the locale cannot spell
    try:
        app()
    except (BadInput, OSError, EngineError) as error:
        from engine.cli.options import shown

        sys.exit("error: " + "\n".join(map(shown, str(error).splitlines())))
