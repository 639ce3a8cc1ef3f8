"""`engine actions`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from engine.cli import actions_put
from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.cli.tables import counted, print_table
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.config import Config
    from engine.core.messages import Belief, CheckedAction, ReachCap

app = Typer(
    no_args_is_help=True, help="Add, change, list, pause, resume and retire actions, while traffic flows."
)

Ids = Annotated[list[str], Argument(metavar="ID...", help="One or more actions or products.")]

_HEADER = ("Action", "Channel", "Direction", "Status", "Impressions", "Positives", "Pending", "Rate")


app.command()(actions_put.put)
app.command("set")(actions_put.set_fields)


@app.command("list")
@connected
def list_actions(
    config: Config,
    channel: Annotated[str | None, Option(help="Only this channel.")] = None,
    retired: Annotated[bool, Option("--all", help="Include retired actions.")] = False,
    out: Annotated[
        Path | None, Option(help="Write the definitions to a .json, .jsonl, .csv or .parquet file.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print the definitions as JSON.")] = False,
    beliefs: Annotated[
        bool, Option("--beliefs", help="Print JSON with each action's `belief` and `reach_cap` added.")
    ] = False,
) -> None:
    """Show the actions, with what has been learned about them.

    `engine actions put` reads back what `--out` or `--json` writes, so: list, edit, put.
    """
    import msgspec

    from engine.files.catalogue import write_actions

    if out and beliefs:
        raise BadInput("--out writes definitions for `put`, without beliefs: use --beliefs > FILE instead")
    if out and json and str(out) != "-" and out.suffix.lower() != ".json":
        raise BadInput(f"--json does not go with --out {out}, whose ending picks the format")
    with client_of(config) as client:
        listed = client.actions(include_retired=retired)
        actions = {name: action for name, action in listed.items() if channel in (None, action.channel)}
        if out or (json and not beliefs):
            products = client.products().values() if channel is None else ()
            write_actions(out or Path("-"), [*actions.values(), *products])
            if out and str(out) != "-":
                print(f"Wrote {counted(len(actions), 'action')} to {shown(out)}.")
            return
        learned, caps = client.beliefs(), client.reach_caps()
        in_force = {action.action_id: action for action in client.catalogue().in_force()}
    if beliefs:
        extra = {name: {"belief": learned.get(name), "reach_cap": caps.get(name)} for name in actions}
        print_json([msgspec.to_builtins(action) | extra[name] for name, action in actions.items()])
    elif actions:
        rows = [_row(in_force[name], learned.get(name), caps.get(name)) for name in actions]
        print_table((*_HEADER, "95% interval", "Reach"), rows, text_columns=4)
    else:
        print("No actions. Add some with `engine actions put FILE`.")


@app.command()
@connected
def history(
    config: Config,
    name: Annotated[str | None, Argument(metavar="[ID]", help="Only this action or product.")] = None,
    json: Json = False,
) -> None:
    """Show each change to the actions and products, with its time and the catalogue version that it made."""
    from engine import audit
    from engine.core.catalogue.changes import subject_of
    from engine.core.messages.times import time_text

    with client_of(config, create_topics=False) as client:
        found = audit.history(client.cluster, name)
    if name and not found:
        raise BadInput(f"no action or product {name!r} has been put")
    if json:
        print_json(
            [{"version": own.version, "time": own.time_ms, "changes": changes} for own, changes in found]
        )
        return
    for own, changes in found:
        what = f"{'changed' if own.old else 'added'} {' '.join(subject_of(own.new))}"
        print(shown(f"{time_text(own.time_ms)}  version {own.version}  {what}"))
        print(*actions_put.change_lines(changes), sep="\n")


def _add_switch(name: str, done: str, text: str) -> None:
    @app.command(name, help=text)
    @connected
    def switch(config: Config, action_ids: Ids) -> None:
        with client_of(config) as client:
            getattr(client, name)(*action_ids)
        print(f"{done} {shown(', '.join(action_ids))}.")


_add_switch(
    "pause", "Paused", "Stop offering actions. Their counts are kept, and outstanding responses still count."
)
_add_switch("resume", "Resumed", "Offer paused or retired actions again, from where they were.")
_add_switch(
    "retire", "Retired", "Stop offering actions, and leave them out of lists. `resume` brings them back."
)


def _row(action: CheckedAction, belief: Belief | None, cap: ReachCap | None) -> list[str]:
    row = [action.action_id, action.channel, action.direction, action.status]
    if belief is None:  # no worker has seen the action yet
        return [*row, *"-" * 6]
    row += [f"{count:,}" for count in (belief.impressions, belief.positives, belief.pending)]
    row += [f"{belief.propensity:.2%}", f"{belief.low:.2%} to {belief.high:.2%}"]
    return [*row, f"{cap.reach:.0%}" if cap else "-"]
