"""The two articles' figures. Each function writes its plots into a folder and returns a table and their paths."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import beta as beta_distribution

from engine.simulation import articles
from engine.simulation.comparison import means
from engine.simulation.plots import COLOURS, figure

Figures = list[dict[str, Any]]
Plotted = tuple[Figures, list[Path]]
_BLUE, _ORANGE = COLOURS["adaptive"], COLOURS["thompson"]


def slot_machine(out: Path, runs: int, rng: np.random.Generator, on_pull: Callable[[], object]) -> Plotted:
    rows: Figures = []
    path = out / "slot-machine.png"
    with figure(path, "Two slot machines pay $1 on 60% and 40% of pulls") as (axes,):
        for policy in articles.SLOT_POLICIES:
            pulls = articles.slot_machine(policy, runs, rng, on_pull)
            label = f"{policy}: ${pulls.dollars.mean():.3f}"
            axes.plot(
                np.arange(articles.PULLS) + 1, pulls.running_average, color=COLOURS[policy], label=label
            )
            rows.append(
                {"policy": policy, **means({"dollars_a_pull": pulls.dollars, "regret": pulls.regret})}
            )
        axes.axhline(articles.SLOT_RATES.max(), color="black", linestyle=":", label="always the better one")
        axes.set(xlabel="Pulls", ylabel=f"Dollars a pull so far (mean of {runs:,} runs)")
        axes.legend(loc="center right")
    return rows, [path]


def sampling(out: Path, rng: np.random.Generator) -> Plotted:
    paths = [out / "spread.png", out / "convergence.png", out / "densities.png"]
    for plot, path in zip((_spread, _convergence, _densities), paths, strict=True):
        plot(path, rng)
    positives = np.array([200.0, 500.0])
    return [
        {"propensity": p, "positives": int(count), "below_110_percent": below, "within_10_percent": within}
        for p in articles.PROPENSITIES
        for count, below, within in np.column_stack(
            [positives, *articles.convergence(p, positives, 1_000_000, rng)]
        ).tolist()
    ], paths


def maturity(out: Path) -> Plotted:
    positives = np.arange(301)
    reach = articles.maturity_ramp(positives)
    path = out / "maturity.png"
    with figure(path, "A new outbound action earns its audience") as (axes,):
        axes.plot(positives, reach, color=_BLUE, linewidth=2)
        axes.annotate(f"starts at {reach[0]:.0%}", (0, reach[0]), (14, -2), textcoords="offset points")
        axes.set(xlabel="Positive responses", ylabel="Customers it may be offered to", ylim=(0, 1.05))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return [{"positives": count, "reach": float(reach[count])} for count in range(0, 301, 50)], [path]


def _spread(path: Path, rng: np.random.Generator) -> None:
    positives = np.arange(0.0, 1001, 5)
    with figure(path, "Sampled propensities close in on the model's as positives gather") as (axes,):
        for p in articles.PROPENSITIES:
            draws = articles.sampled_propensities(p, positives, 5, rng)
            axes.scatter(positives.repeat(5), draws.ravel(), s=5, label=f"model says {p:.0%}")
            axes.axhline(p, color="black", linewidth=0.6)
        axes.set(xlabel="Positive responses (at none, draws run from 0% to 100%)", ylim=(0, 0.2))
        axes.set_ylabel("Sampled propensity, five draws a point")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        axes.legend(markerscale=3)


def _convergence(path: Path, rng: np.random.Generator) -> None:
    positives = np.arange(0.0, 1001, 10)
    titles = ("One-sided, as in the article: below 1.1 x p", "Two-sided: within 10% of p")
    with figure(path, "Share of draws near the model's propensity p", 1, 2, sharey=True) as panels:
        for p in articles.PROPENSITIES:
            for axes, shares in zip(panels, articles.convergence(p, positives, 20_000, rng), strict=True):
                axes.plot(positives, shares, label=f"p = {p:.0%}: {shares[positives == 200][0]:.0%} at 200")
        for axes, title in zip(panels, titles, strict=True):
            axes.axvline(200, color="black", linestyle=":")
            axes.set(title=title, xlabel="Positive responses", ylim=(0, 1.02))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.legend(loc="lower right")


def _densities(path: Path, rng: np.random.Generator) -> None:
    with figure(path, "Where the draws fall, for a propensity p and evidence E", 1, 3) as panels:
        for axes, (p, evidence) in zip(panels, articles.DENSITIES, strict=True):
            draws = articles.sampled_propensities(p, np.array([p * evidence]), 400_000, rng)[0]
            rates = np.linspace(np.quantile(draws, 0.00002), np.quantile(draws, 0.9998), 70)
            axes.hist(draws, rates, density=True, color=_BLUE, alpha=0.5, label="the engine's draws (scaled)")
            article = beta_distribution.pdf(rates, p * evidence, (1 - p) * evidence)
            axes.plot(rates, article, color=_ORANGE, linewidth=2, label="the article's Beta(pE, (1 - p)E)")
            axes.axvline(p, color="black", linestyle=":", label="p")
            axes.set(title=f"p = {p:.0%}, E = {evidence:,}", xlabel="Sampled propensity", yticks=[])
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        panels[0].figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
