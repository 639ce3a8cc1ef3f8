"""Policies side by side, on the same draws of a scenario."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from engine.core.arrays import Floats, Ints
from engine.simulation.player import EnginePlayer
from engine.simulation.scenario import Scenario
from engine.simulation.world import World


class Outcome(NamedTuple):
    """What one policy did. `won` and `lost` are expected values, run by step."""

    won: Floats
    lost: Floats
    first_shown: Ints
    """The first run's impressions, step by action."""


def compare(
    scenario: Scenario, seed: int, on_step: Callable[[], object] = lambda: None
) -> dict[str, Outcome]:
    """Run each policy `scenario.runs` times through the real engine."""
    outcomes = {}
    for policy in dict.fromkeys(scenario.policies):
        won, lost = np.zeros((2, scenario.runs, scenario.steps))
        for run in range(scenario.runs):
            world = World(scenario, seed + run)
            shown = world.play(EnginePlayer(world, policy), on_step)
            won[run], lost[run] = world.won(shown), world.lost(shown)
            if not run:
                outcomes[str(policy)] = Outcome(won, lost, shown)
    return outcomes


def means(samples: dict[str, Floats]) -> dict[str, float]:
    pairs = (((name, own.mean()), (f"{name}_margin", margin(own))) for name, own in samples.items())
    return {name: float(value) for pair in pairs for name, value in pair}


def margin(samples: Floats) -> Floats:
    """Half the width of the 95% interval for the mean over the first axis; NaN for one sample."""
    runs = len(samples)
    if runs < 2:
        return np.full(samples.shape[1:], np.nan)
    half: Floats = stdtrit(runs - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(runs)
    return half
