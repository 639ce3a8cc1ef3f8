"""`engine simulate`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from engine.cli.options import Json, print_json, shown
from engine.cli.tables import print_table, progress
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.simulation.article_plots import Figures, Plotted
    from engine.simulation.scenario import Scenario

_FIGURES = {
    "slot-machine": "Three strategies on two slot machines, for 1,000 pulls",
    "sampling": "Sampled propensities: their spread, convergence and densities",
    "maturity": "How an outbound action's reach grows with its positives",
}
_SLOT_RUNS = 20_000


def simulate(
    scenario: Annotated[
        str | None, Argument(help="A built-in scenario, or a TOML file. Leave it out for the list.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(
            help="adaptive, thompson, epsilon-greedy or random. Repeatable.", show_default="the scenario's"
        ),
    ] = None,
    runs: Annotated[
        int | None,
        Option(min=1, max=1_000_000, help="More runs narrow the intervals.", show_default="the scenario's"),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same results.")] = 0,
    out: Annotated[Path, Option(help="The folder for the plots.")] = Path("plots"),
    show: Annotated[bool, Option("--show", help="Print the scenario's file, to start your own.")] = False,
    json: Json = False,
) -> None:
    """Compare the policies in a made-up world, through the real engine. No broker is needed.

    Try `engine simulate shift`, or `engine simulate segments` for customers who differ.
    For a world of your own, edit the output of `engine simulate example --show`,
    then run `engine simulate FILE`.
    """
    from engine.simulation.scenario import BUILT_IN, load

    if scenario is None:
        about = _FIGURES | {name: load(name).description for name in BUILT_IN}
        rows: Figures = [{"scenario": name, "description": text} for name, text in about.items()]
        return print_json(rows) if json else _print_table(rows)
    if scenario in _FIGURES:
        if show or policy or (runs and scenario != "slot-machine"):
            raise BadInput(f"{scenario} is a fixed figure: --show, --policy and --runs are for scenarios")
        rows, plots = _figure(scenario, runs or _SLOT_RUNS, seed, out)
    else:
        loaded = load(scenario)
        if show:
            lines = BUILT_IN.get(scenario, Path(scenario)).read_text("utf-8-sig").expandtabs().splitlines()
            return print(*map(shown, lines), sep="\n")
        rows, plots = _comparison(_overridden(loaded, policy, runs), Path(scenario).stem, seed, out)
    if json:
        return print_json({"scenario": scenario, "results": rows, "plots": list(map(str, plots))})
    _print_table(rows)
    return print("Plots:", *map(shown, plots))


def _overridden(scenario: Scenario, policies: list[str] | None, runs: int | None) -> Scenario:
    from typing import get_args

    from msgspec.structs import replace

    from engine.core.catalogue.settings import PolicyName

    for name in policies or ():
        if name not in get_args(PolicyName):
            raise BadInput(f"--policy must be one of {', '.join(get_args(PolicyName))}, not {name!r}")
    chosen = list(dict.fromkeys(policies or scenario.policies))
    return replace(scenario, policies=chosen, runs=runs or scenario.runs)


def _comparison(scenario: Scenario, name: str, seed: int, out: Path) -> Plotted:
    from engine.simulation.comparison import compare, contenders, means
    from engine.simulation.plots import plot_losses, plot_volumes
    from engine.simulation.world import World

    out.mkdir(parents=True, exist_ok=True)
    with _progress(scenario.steps * scenario.runs * len(contenders(scenario))) as advance:
        outcomes = compare(scenario, seed, advance)
    first = next(iter(outcomes.values())).lost.sum(axis=1)
    rows: Figures = []
    for outcome in outcomes.values():
        contender, won, lost = outcome.contender, outcome.won.sum(axis=1), outcome.lost.sum(axis=1)
        columns = {"won": won, "lost": lost}
        if len(outcomes) > 1:  # run by run on the same worlds, so its interval is the narrowest
            columns["lost_beyond_first"] = lost - first
        if contender.is_personal and (plain := outcomes[contender.policy].won.sum(axis=1)).all():
            columns["gain"] = won / plain - 1
        predictors = {"predictors": contender.predictors} if scenario.has_attributes else {}
        rows.append({"policy": contender.policy, **predictors, "runs": scenario.runs, **means(columns)})
    plots = [out / f"{name}-losses.png", out / f"{name}-volumes.png"]
    for plot, path in zip((plot_losses, plot_volumes), plots, strict=True):
        plot(path, World(scenario, seed), outcomes)
    return rows, plots


def _figure(name: str, runs: int, seed: int, out: Path) -> Plotted:
    import numpy as np

    from engine.simulation import article_plots, articles

    out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    if name == "sampling":
        return article_plots.sampling(out, rng)
    if name == "maturity":
        return article_plots.maturity(out)
    with _progress(articles.PULLS * len(articles.SLOT_POLICIES)) as advance:
        return article_plots.slot_machine(out, runs, rng, advance)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], object]]:
    with progress("Simulating", total) as advance:
        yield map(advance, count(1)).__next__


def _print_table(rows: Figures) -> None:
    names = [name for name in rows[0] if name != "gain" and not name.endswith("_margin")]
    cells = [[_cell(row, name, rows) for name in names] for row in rows]
    texts = sum(isinstance(rows[0][name], str) for name in names)
    print_table([name.replace("_", " ") for name in names], cells, texts)
    for row in rows:
        if "gain" in row:
            half = f" ± {row['gain_margin']:.1%}" if math.isfinite(row["gain_margin"]) else ""
            print(f"{row['policy']}: the personal model won {row['gain']:+.1%}{half} over one offer for all.")
    if "lost" in names:
        print("won: expected responses x value.")
        print("lost: how much more each customer's best action would have won.")
    if any(math.isfinite(value) for name, value in rows[0].items() if name.endswith("_margin")):
        print("± is a 95% interval for the mean over the runs.")


def _cell(row: dict[str, Any], name: str, rows: Figures) -> str:
    if not isinstance(row[name], float):
        return str(row[name])
    largest = max(abs(other[name]) for other in rows)
    places = 0 if largest >= 200 else 1 if largest > 1 else 3
    half = row.get(f"{name}_margin", math.nan)
    return f"{row[name]:,.{places}f}" + (f" ± {half:,.{places}f}" if math.isfinite(half) else "")
