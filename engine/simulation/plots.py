"""Plots of a comparison, and the look that all plots share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from engine.simulation.comparison import Outcome, margin
from engine.simulation.world import World

COLOURS = {"adaptive": "#0072b2", "thompson": "#e69f00", "epsilon-greedy": "#009e73", "random": "#777777"}
_NAMED_ACTIONS = 20
_UNITS = {"1s": "Second", "1m": "Minute", "1h": "Hour", "1d": "Day", "7d": "Week", "1w": "Week"}


@contextmanager
def figure(path: Path, title: str, rows: int = 1, columns: int = 1, **shared: Any) -> Iterator[Any]:
    """A flat array of axes, saved to `path` on leaving."""
    style: Any = {
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": "medium",
        "legend.frameon": False,
        "text.parse_math": False,  # users' names may hold dollar signs
    }
    with matplotlib.rc_context(style):
        drawn = Figure((max(8.5, 3.6 * columns), max(4.4, 2.2 * rows + 0.6)), layout="constrained")
        drawn.suptitle(title, fontweight="bold")
        yield drawn.subplots(rows, columns, squeeze=False, **shared).ravel()
        drawn.savefig(path, dpi=100)


def plot_losses(path: Path, world: World, outcomes: dict[str, Outcome]) -> None:
    what = "Responses" if np.all(world.values == 1) else "Value"
    with figure(path, f"{what} lost by not always offering the best action (lower is better)") as (axes,):
        for policy, outcome in outcomes.items():
            lost = np.pad(outcome.lost, ((0, 0), (1, 0))).cumsum(axis=1)
            mean, half, steps = lost.mean(axis=0), margin(lost), np.arange(lost.shape[1])
            axes.plot(steps, mean, color=COLOURS[policy], linewidth=2, label=f"{policy}: {mean[-1]:,.0f}")
            axes.fill_between(steps, mean - half, mean + half, color=COLOURS[policy], alpha=0.15, linewidth=0)
        runs = world.scenario.runs
        axes.legend(title=f"Mean of {runs} runs, with 95% bands" if runs > 1 else "One run", loc="upper left")
        axes.set(ylabel=f"{what} lost so far", ylim=(0, None))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        _label_steps(axes, world)


def plot_volumes(path: Path, world: World, outcomes: dict[str, Outcome]) -> None:
    """The first run: the true rates, and under them what each policy offered, in the same colours."""
    offered = np.flatnonzero(world.live.any(axis=0))
    order = [*range(0, 20, 2), *range(1, 20, 2)]
    colours = [matplotlib.colormaps["tab20"](order[number % 20]) for number in range(len(offered))]
    edges = np.arange(world.scenario.steps + 1) - 0.5
    title = "Which actions were offered, in one run"
    with figure(path, title, len(outcomes) + 1, sharex=True) as (top, *rest):
        rates = np.where(world.live, world.rates, np.nan)
        lines = [
            top.stairs(rates[:, action], edges, baseline=None, color=colour, linewidth=1.6)
            for action, colour in zip(offered, colours, strict=True)
        ]
        top.set(title="Each action's true response rate, which no policy is told", ylim=(0, None))
        top.yaxis.set_major_formatter(PercentFormatter(1))
        for axes, (policy, outcome) in zip(rest, outcomes.items(), strict=True):
            shown = np.pad(outcome.first_shown[:, offered], ((0, 1), (0, 0)), mode="edge")
            axes.stackplot(edges, shown.T, colors=colours, step="post", linewidth=0)
            title = f"{policy}: lost {outcome.lost[0].sum():,.0f}"
            axes.set(title=title, ylabel="Customers", ylim=(0, max(world.requests.max(), 1)))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        _label_steps(rest[-1], world)
        if len(offered) <= _NAMED_ACTIONS:
            names = [world.names[action][:30] for action in offered]
            top.figure.legend(lines, names, loc="outside right center", fontsize="small")


def _label_steps(axes: Any, world: World) -> None:
    step = world.scenario.step
    axes.set_xlabel(_UNITS.get(step, f"Step of {step}"))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(x=0)
