"""Plots of a comparison, and the look that all plots share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from engine.core.arrays import Floats
from engine.simulation.comparison import Outcome, margin
from engine.simulation.world import World

COLOURS = {"adaptive": "#0072b2", "thompson": "#e69f00", "epsilon-greedy": "#009e73", "random": "#777777"}
_NAMED_ACTIONS = 20
_PLOTTED_SEGMENTS = 4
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
    scenario, what = world.scenario, "Responses" if np.all(world.values == 1) else "Value"
    differ, runs = len(scenario.segments) > 1, scenario.runs
    best = "each customer's best action" if differ else "the best action"
    with figure(path, f"{what} lost by not always offering {best} (lower is better)") as (axes,):
        for name, outcome in outcomes.items():
            lost, colour = _so_far(outcome.lost), COLOURS[outcome.contender.policy]
            mean, half, steps = lost.mean(axis=0), margin(lost), np.arange(lost.shape[1])
            style = "--" if scenario.has_attributes and not outcome.contender.is_personal else "-"
            axes.plot(steps, mean, style, color=colour, linewidth=2, label=f"{name}: {mean[-1]:,.0f}")
            axes.fill_between(steps, mean - half, mean + half, color=colour, alpha=0.15, linewidth=0)
        if differ:
            worlds = (World(scenario, world.seed + run) for run in range(runs))
            least = _so_far(np.array([own.lost_by_one_for_all() for own in worlds])).mean(axis=0)
            axes.plot(least, ":", color="black", label=f"the best single offer for all: {least[-1]:,.0f}")
        axes.legend(title=f"Mean of {runs} runs, with 95% bands" if runs > 1 else "One run", loc="upper left")
        axes.set(ylabel=f"{what} lost so far", ylim=(0, None))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        _label_steps(axes, world)


def plot_volumes(path: Path, world: World, outcomes: dict[str, Outcome]) -> None:
    """The first run: the true rates, and under them what each contender offered. A segment has a column."""
    segments = world.scenario.segments
    plotted = sorted(sorted(range(len(segments)), key=lambda n: -segments[n].share)[:_PLOTTED_SEGMENTS])
    offered = np.flatnonzero(world.live.any(axis=0))
    order = [*range(0, 20, 2), *range(1, 20, 2)]
    colours = [matplotlib.colormaps["tab20"](order[number % 20]) for number in range(len(offered))]
    edges = np.arange(world.scenario.steps + 1) - 0.5
    title = "Which actions were offered, in one run"
    if len(plotted) < len(segments):
        title += f", to the {len(plotted)} largest of {len(segments)} segments"
    with figure(path, title, len(outcomes) + 1, len(plotted), sharex=True, sharey="row") as panels:
        grid = panels.reshape(-1, len(plotted))
        for segment, (top, *rest) in zip(plotted, grid.T, strict=True):
            rates = np.where(world.live, world.rates[:, segment], np.nan)
            lines = [
                top.stairs(rates[:, action], edges, baseline=None, color=colour, linewidth=1.6)
                for action, colour in zip(offered, colours, strict=True)
            ]
            top.set_title(
                f"{segments[segment].name[:24]}: true rates"
                if len(segments) > 1
                else "Each action's true response rate, which no policy is told"
            )
            top.yaxis.set_major_formatter(PercentFormatter(1))
            for axes, (name, outcome) in zip(rest, outcomes.items(), strict=True):
                shown = np.pad(outcome.first_by_segment[:, segment, offered], ((0, 1), (0, 0)), mode="edge")
                axes.stackplot(edges, shown.T, colors=colours, step="post", linewidth=0)
                lost = world.lost_by_segment(outcome.first_by_segment)[:, segment].sum()
                axes.set_title(f"{name}: lost {lost:,.0f}")
            _label_steps(rest[-1], world)
        grid[0, 0].set(xlim=edges[[0, -1]], ylim=(0, None))
        for axes in grid[1:, 0]:
            axes.set(ylabel="Customers", ylim=(0, max(world.customers[:, plotted].max(), 1)))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        if len(offered) <= _NAMED_ACTIONS:
            names = [world.names[action][:30] for action in offered]
            top.figure.legend(lines, names, loc="outside right center", fontsize="small")


def _so_far(by_step: Floats) -> Floats:
    """Each run's running total, from zero."""
    return np.pad(by_step, ((0, 0), (1, 0))).cumsum(axis=1)


def _label_steps(axes: Any, world: World) -> None:
    step = world.scenario.step
    axes.set_xlabel(_UNITS.get(step, f"Step of {step}"))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(x=0)
