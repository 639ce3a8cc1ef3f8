"""`engine lift`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.config import Config
    from engine.core.evaluation.gains import Gain
    from engine.core.evaluation.lift import Lift


@connected
def lift(
    config: Config,
    channel: Annotated[str | None, Option(help="Only this channel.")] = None,
    money: Annotated[
        bool, Option("--money", help="Only the gains. With --json, they replace the channels.")
    ] = False,
    json: Json = False,
) -> None:
    """Show what the model earns over each other group, and then how many more positives it wins on each channel.

    Set groups aside with `engine configure holdout_share=0.05 baseline_share=0.1 control_share=0.05`. Money is
    what responses state as their `value`. Every interval holds however often you look.
    """
    from engine.core.evaluation import estimate

    if channel is not None and money:
        raise BadInput("money is compared over all channels together: give --channel or --money, not both")
    with client_of(config) as client:
        client.sync()
        lifts, gains = client.lift(), client.gains()
        needs_estimate = not json and any(own.verdict == "no_value" for own in gains.values())
        rows = client.report(estimate.BY) if needs_estimate else []
        values = {action.action_id: action.value for action in client.catalogue().actions}
    if channel is not None:
        if channel not in lifts:
            raise BadInput(f"no channel {channel!r}; the channels are {', '.join(lifts) or 'none yet'}")
        lifts = {channel: lifts[channel]}
    if json:
        print_json(gains if money else lifts)
        return
    in_use = [gain for gain in gains.values() if money or gain.verdict != "no_group" or gain.shadowed]
    parts = [_money(gain, estimate.per_impression(rows, values, gain.group)) for gain in in_use]
    if not money:
        parts += [_described(own) for own in lifts.values() if not (in_use and own.verdict == "no_control")]
    print("\n\n".join(parts) or "No channels yet: put some actions first.")


def _money(gain: Gain, estimated: tuple[float, float] | None) -> str:
    lines = [f"Over {gain.group}: {gain.detail}"]
    if gain.value is not None:
        digits = 2 if max(abs(gain.low or 0), abs(gain.high or 0)) >= 0.1 else 5
        each, whole = f"+z,.{digits}f", "+z,.0f"
        lines += [
            f"  {gain.value:{each}} for each customer (95%: {gain.low:{each}} to {gain.high:{each}}): "
            f"{gain.with_model:,.{digits}f} against {gain.without_model:,.{digits}f}, among about {gain.customers:,}",
            f"  {gain.total:{whole}} in total (95%: {gain.total_low:{whole}} to {gain.total_high:{whole}})",
        ]
    elif estimated:
        ours, theirs = estimated
        lines.append(
            f"  An estimate (positives x their actions' values): {ours:,.3f} an impression, against {theirs:,.3f}"
        )
    if gain.otherwise is not None:
        lines.append(
            f"  The engine would have chosen otherwise in {gain.otherwise:.1%} of {gain.shadowed:,} impressions"
        )
    return "\n".join(lines)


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
