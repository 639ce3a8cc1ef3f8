"""One draw of a scenario, and the loop in which a player makes offers to its customers."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from engine.core.arrays import Floats, Ints, Mask
from engine.core.messages.times import duration_ms
from engine.simulation.population import Population
from engine.simulation.scenario import Scenario


class Positive(NamedTuple):
    """A positive response to the `nth` impression of an action to a segment in a step."""

    step: int
    segment: int
    action: int
    nth: int
    delay_ms: int


class Player(Protocol):
    def offer(self, step: int, positives: list[Positive]) -> Ints:
        """Learn of the positives reported since the last step; return the impressions now, segment by action."""


class World:
    """The true rates, step by segment by action. A seed gives every player the same ones."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.seed, self.names = scenario, seed, scenario.names
        self.kinds = [kind for kind in scenario.actions for _ in range(kind.count)]
        self.requests: Ints = np.resize(scenario.requests, scenario.steps)
        self.values: Floats = np.array([kind.value for kind in self.kinds])
        starts = [kind.starts + kind.every * n for kind in scenario.actions for n in range(kind.count)]
        ages = np.arange(scenario.steps)[:, None] - np.array(starts)
        self.live: Mask = (ages >= 0) & (ages < np.array([kind.lasts for kind in self.kinds]))
        """Step by action."""
        self.population = Population(scenario, int(self.requests.max()), np.random.default_rng([seed, 3]))
        self.customers: Ints = self.population.by_segment(self.requests)
        """Step by segment."""
        rates = self._rates(ages, np.random.default_rng([seed, 0]))
        self.rates: Floats = np.minimum(rates[:, None] * self._lifts(np.random.default_rng([seed, 4])), 1)

    def play(self, player: Player, on_step: Callable[[], object] = lambda: None) -> Ints:
        """How often the player showed each action, in the shape of `rates`."""
        scenario, rng = self.scenario, np.random.default_rng([self.seed, 1])
        delays = [kind.delay or scenario.delay for kind in self.kinds]
        medians_ms = np.array([duration_ms(delay.median) for delay in delays])
        sigmas = np.array([delay.sigma for delay in delays])
        in_window = ndtr(np.log(scenario.window_ms / np.maximum(medians_ms, 1)) / np.maximum(sigmas, 1e-9))
        shown = np.zeros(self.rates.shape, np.int64)
        due: dict[int, list[Positive]] = defaultdict(list)
        for step in range(scenario.steps):
            shown[step] = player.offer(step, due.pop(step, []))
            won = rng.binomial(shown[step], self.rates[step]).ravel()
            cells = np.repeat(np.arange(len(won)), won)
            nths = np.arange(len(cells)) - (np.cumsum(won) - won)[cells]
            segments, actions = np.divmod(cells, len(self.names))
            waits = np.exp(sigmas[actions] * ndtri(rng.uniform(1e-12, in_window[actions])))
            delays_ms = (medians_ms[actions] * waits).astype(np.int64)
            reported = step + 1 + (delays_ms + scenario.lag_ms) // scenario.step_ms
            for at, *positive in np.column_stack([reported, segments, actions, nths, delays_ms]).tolist():
                due[at].append(Positive(step, *positive))
            on_step()
        return shown

    def won(self, shown: Ints) -> Floats:
        """By step, the expected value of what was shown."""
        won: Floats = (shown * self.rates).sum(axis=1) @ self.values
        return won

    def lost(self, shown: Ints) -> Floats:
        """By step, the regret: how much more each customer's own best live action would have won."""
        lost: Floats = self.lost_by_segment(shown).sum(axis=1)
        return lost

    def lost_by_segment(self, shown: Ints) -> Floats:
        won = (shown * self.rates).reshape(-1, len(self.values)) @ self.values
        lost: Floats = np.maximum(self._worth().max(axis=2) - won.reshape(self.customers.shape), 0)
        return lost

    def lost_by_one_for_all(self) -> Floats:
        """By step, the least regret that is possible without telling customers apart."""
        worth = self._worth()
        lost: Floats = worth.max(axis=2).sum(axis=1) - worth.sum(axis=1).max(axis=1)
        return lost

    def _worth(self) -> Floats:
        """What each action would win if a whole segment got it."""
        return self.rates * self.values * self.live[:, None] * self.customers[:, :, None]

    def _rates(self, ages: Ints, rng: np.random.Generator) -> Floats:
        drift, (steps, actions) = self.scenario.drift, ages.shape
        step = np.arange(steps)[:, None]
        rates = np.tile([kind.rate for kind in self.kinds], (steps, 1)).astype(float)
        for action, kind in enumerate(self.kinds):
            for change in sorted(kind.changes, key=lambda change: change.step):
                if change.rate is not None:
                    rates[change.step :, action] = change.rate
        logs = self._luck(ages.shape, rng) * np.array([kind.spread for kind in self.kinds])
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

    def _lifts(self, rng: np.random.Generator) -> Floats:
        segments = [segment.name for segment in self.scenario.segments]
        lifts = np.ones((self.scenario.steps, len(segments), len(self.kinds)))
        for action, kind in enumerate(self.kinds):
            changes = sorted(kind.changes, key=lambda change: change.step)
            for step, own in [(0, kind.lifts), *((change.step, change.lifts) for change in changes)]:
                if own is not None:
                    lifts[step:, :, action] = [own.get(name, 1.0) for name in segments]
        lifts *= np.exp(self._luck(lifts.shape, rng) * np.array([kind.lift_spread for kind in self.kinds]))
        return lifts

    def _luck(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Standard Normal draws, which hold from step to step (the first axis) until they are redrawn."""
        every = self.scenario.drift.redraw_every
        redrawn = rng.random(shape) < (1 / every if every else 0)
        drawn_at = np.maximum.accumulate(redrawn * np.indices(shape, sparse=True)[0])
        return np.take_along_axis(rng.standard_normal(shape), drawn_at, 0)
