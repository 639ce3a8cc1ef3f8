"""One draw of a scenario, and the loop in which a player makes offers to its customers."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from engine.core.arrays import Floats, Ints, Mask
from engine.core.messages.times import duration_ms
from engine.simulation.scenario import Scenario


class Positive(NamedTuple):
    """A positive response to the `nth` impression of an action in a step."""

    step: int
    action: int
    nth: int
    delay_ms: int


class Player(Protocol):
    def offer(self, step: int, positives: list[Positive]) -> Ints:
        """Learn of the positives reported since the last step; return how often each action is shown now."""


class World:
    """The true rates. Tables are step by action; a seed gives every player the same ones."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.seed, self.names = scenario, seed, scenario.names
        self.kinds = [kind for kind in scenario.actions for _ in range(kind.count)]
        self.requests: Ints = np.resize(scenario.requests, scenario.steps)
        self.values: Floats = np.array([kind.value for kind in self.kinds])
        starts = [kind.starts + kind.every * n for kind in scenario.actions for n in range(kind.count)]
        ages = np.arange(scenario.steps)[:, None] - np.array(starts)
        self.live: Mask = (ages >= 0) & (ages < np.array([kind.lasts for kind in self.kinds]))
        self.rates: Floats = np.minimum(self._rates(ages, np.random.default_rng([seed, 0])), 1)

    def play(self, player: Player, on_step: Callable[[], object] = lambda: None) -> Ints:
        """How often the player showed each action in each step."""
        scenario, rng = self.scenario, np.random.default_rng([self.seed, 1])
        delays = [kind.delay or scenario.delay for kind in self.kinds]
        medians_ms = np.array([duration_ms(delay.median) for delay in delays])
        sigmas = np.array([delay.sigma for delay in delays])
        in_window = ndtr(np.log(scenario.window_ms / np.maximum(medians_ms, 1)) / np.maximum(sigmas, 1e-9))
        shown = np.zeros(self.rates.shape, np.int64)
        due: dict[int, list[Positive]] = defaultdict(list)
        for step in range(scenario.steps):
            shown[step] = player.offer(step, due.pop(step, []))
            won = rng.binomial(shown[step], self.rates[step])
            actions = np.repeat(np.arange(len(won)), won)
            nths = np.arange(len(actions)) - (np.cumsum(won) - won)[actions]
            waits = np.exp(sigmas[actions] * ndtri(rng.uniform(1e-12, in_window[actions])))
            delays_ms = (medians_ms[actions] * waits).astype(np.int64)
            reported = step + 1 + (delays_ms + scenario.lag_ms) // scenario.step_ms
            for at, *positive in np.column_stack([reported, actions, nths, delays_ms]).tolist():
                due[at].append(Positive(step, *positive))
            on_step()
        return shown

    def won(self, shown: Ints) -> Floats:
        """By step, the expected value of what was shown."""
        won: Floats = (shown * self.rates) @ self.values
        return won

    def lost(self, shown: Ints) -> Floats:
        """By step, the regret: how much more the best live action would have won."""
        best: Floats = (self.rates * self.values * self.live).max(axis=1) * self.requests
        return np.maximum(best - self.won(shown), 0)

    def _rates(self, ages: Ints, rng: np.random.Generator) -> Floats:
        drift, (steps, actions) = self.scenario.drift, ages.shape
        step = np.arange(steps)[:, None]
        rates = np.tile([kind.rate for kind in self.kinds], (steps, 1)).astype(float)
        for action, kind in enumerate(self.kinds):
            for change in sorted(kind.changes, key=lambda change: change.step):
                rates[change.step :, action] = change.rate
        redrawn = rng.random(ages.shape) < (1 / drift.redraw_every if drift.redraw_every else 0)
        luck = np.take_along_axis(rng.standard_normal(ages.shape), np.maximum.accumulate(redrawn * step), 0)
        logs = luck * np.array([kind.spread for kind in self.kinds])
        for swing, phases in ((drift.season, actions), (drift.tide, 1)):
            if swing:
                logs += swing.size * np.sin(2 * np.pi * (step / swing.steps + rng.random(phases)))
        if drift.walk:
            kept, walk = np.exp(-1 / drift.walk.steps), rng.standard_normal(ages.shape)
            for at in range(1, steps):
                walk[at] = kept * walk[at - 1] + np.sqrt(1 - kept**2) * walk[at]
            logs += drift.walk.size * walk
        if drift.half_life:
            logs -= np.log(2) * np.maximum(ages, 0) / drift.half_life
        rates *= np.exp(logs)
        return rates
