"""Policies side by side, on the same draws of a scenario."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from engine.core.arrays import Floats, Ints
from engine.core.catalogue.settings import PolicyName, Settings
from engine.core.learning.policies import POLICIES
from engine.simulation.player import EnginePlayer
from engine.simulation.scenario import Scenario
from engine.simulation.world import World


class Contender(NamedTuple):
    policy: PolicyName
    predictors: str

    @property
    def is_personal(self) -> bool:
        return self.predictors != "none"

    @property
    def name(self) -> str:
        return f"{self.policy}, personal" if self.is_personal else self.policy


class Outcome(NamedTuple):
    """What one contender did. `won` and `lost` are expected values, run by step."""

    contender: Contender
    won: Floats
    lost: Floats
    first_by_segment: Ints
    """The first run's impressions, step by segment by action."""

    @property
    def first_shown(self) -> Ints:
        """The first run's impressions, step by action."""
        shown: Ints = self.first_by_segment.sum(axis=1)
        return shown


def contenders(scenario: Scenario) -> list[Contender]:
    """Each policy. Where customers have attributes, one that can learn from them plays with and without."""
    predictors = Settings().changed({"predictors": "all"} | scenario.settings).predictors
    found = []
    for policy in scenario.policies:
        if scenario.has_attributes and POLICIES[policy].by_priority:
            found.append(Contender(policy, predictors))
        found.append(Contender(policy, "none"))
    return list(dict.fromkeys(found))


def compare(
    scenario: Scenario, seed: int, on_step: Callable[[], object] = lambda: None
) -> dict[str, Outcome]:
    """Run each contender `scenario.runs` times through the real engine. The keys are their names."""
    outcomes = {}
    for contender in contenders(scenario):
        won, lost = np.zeros((2, scenario.runs, scenario.steps))
        for run in range(scenario.runs):
            world = World(scenario, seed + run)
            shown = world.play(EnginePlayer(world, contender.policy, contender.predictors), on_step)
            won[run], lost[run] = world.won(shown), world.lost(shown)
            if not run:
                outcomes[contender.name] = Outcome(contender, won, lost, shown)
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
