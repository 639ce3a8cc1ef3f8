"""`engine lift`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.config import Config
    from engine.core.evaluation.lift import Lift


@connected
def lift(
    config: Config,
    channel: Annotated[str | None, Option(help="Only this channel.")] = None,
    json: Json = False,
) -> None:
    """Show how many more positives the model wins than a random choice, per channel.

    Hold out a control group with `engine configure control_share=0.1`. Rates and lift cover only the time that
    both groups ran. The interval is for one look: if you check daily and stop at the first good result, luck will
    fool you more often than 1 time in 20.
    """
    with client_of(config) as client:
        client.sync()
        lifts = client.lift()
    if channel is not None:
        if channel not in lifts:
            raise BadInput(f"no channel {channel!r}; the channels are {', '.join(lifts) or 'none yet'}")
        lifts = {channel: lifts[channel]}
    if json:
        print_json(lifts)
    else:
        print("\n\n".join(map(_described, lifts.values())) or "No channels yet: put some actions first.")


def _described(lift: Lift) -> str:
    figure = (
        "" if lift.lift is None else f" lift {lift.lift:+.1%} (95%: {lift.low:+.1%} to {lift.high:+.1%})."
    )
    lines = [f"{shown(lift.channel)}:{figure} {lift.detail}"]
    for name, group in (("model", lift.model), ("control", lift.control)):
        if group.impressions:
            rate = "" if group.rate is None else f" {group.rate:8.2%}"
            lines.append(
                f"  {name:8}{group.impressions:>12,} impressions {group.positives:>10,} positives{rate}"
            )
    return "\n".join(lines)
