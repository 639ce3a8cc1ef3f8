"""The real `Engine` as a world's player: every request, impression and response goes through it."""

import numpy as np

from engine.core.arrays import Ints
from engine.core.messages import Action, Impression, Request, Response
from engine.embedded import Engine
from engine.simulation.world import Positive, World

_START_MS = 1_767_225_600_000
_CHANNEL = "simulated"


class EnginePlayer:
    """Decides each step whole, before any of its impressions is recorded. The same customers come every step."""

    def __init__(self, world: World, policy: str, predictors: str = "none") -> None:
        scenario = world.scenario
        self._world, self._rng = world, np.random.default_rng([world.seed, 2])
        self._now_ms = _START_MS - scenario.window_ms - scenario.step_ms
        # No id is ever sent twice, so short memories change nothing and keep long runs small.
        memory = {"grace": f"{2 * scenario.step_ms + scenario.lag_ms}ms", "repeat_memory": "1s"}
        settings = memory | scenario.settings | {"policy": policy, "predictors": predictors}
        self.engine = Engine(seed=world.seed, clock=lambda: self._now_ms, **settings)
        self._numbers = {name: number for number, name in enumerate(world.names)}
        self._live = np.zeros(len(world.names), bool)
        self._customers: dict[int, tuple[Ints, Ints]] = {}
        self._record_history()

    def offer(self, step: int, positives: list[Positive]) -> Ints:
        world, scenario = self._world, self._world.scenario
        self._now_ms = _START_MS + step * scenario.step_ms
        self.engine.record_responses(map(self._response, positives))
        for action in np.flatnonzero(world.live[step] != self._live).tolist():
            self._put(action, "active" if world.live[step, action] else "retired")
        self._live = world.live[step]
        self.engine.sync()

        request_id, customers = str(step), enumerate(world.population.attributes[: world.requests[step]])
        decisions = self.engine.decide(
            [Request(request_id, str(customer), _CHANNEL, attributes=own) for customer, own in customers]
        )
        shown = [
            Impression(request_id, d.customer_id, d.actions[0].action_id) for d in decisions if d.actions
        ]
        self.engine.record_impressions(shown)

        actions = np.array([self._numbers[str(impression.action_id)] for impression in shown], np.int64)
        served = np.flatnonzero([bool(decision.actions) for decision in decisions])
        cells = world.population.segments[served] * len(world.names) + actions
        counts = np.bincount(cells, minlength=world.rates[step].size)
        # An action's first impressions are the ones answered, so they must not always be the same customers'.
        order = np.lexsort((self._rng.random(len(cells)), cells))
        self._customers[step] = served[order], (np.cumsum(counts) - counts).reshape(-1, len(world.names))
        self._customers.pop(step - 1 - (scenario.window_ms + scenario.lag_ms) // scenario.step_ms, None)
        return counts.reshape(-1, len(world.names))

    def _response(self, positive: Positive) -> Response:
        step, segment, action, nth, delay_ms = positive
        customers, firsts = self._customers[step]
        time_ms = _START_MS + step * self._world.scenario.step_ms + delay_ms
        customer = int(customers[firsts[segment, action] + nth])
        return Response(step, customer, self._world.names[action], "positive", time_ms)

    def _put(self, action: int, status: str) -> None:
        scenario, kind, name = self._world.scenario, self._world.kinds[action], self._world.names[action]
        window = f"{scenario.window_ms}ms"
        self.engine.put_actions(
            [Action(name, _CHANNEL, scenario.direction, status, window, kind.prior, value=kind.value)]
        )

    def _record_history(self) -> None:
        for action, (name, kind) in enumerate(zip(self._world.names, self._world.kinds, strict=True)):
            if kind.history:
                self._put(action, "paused")
                self.engine.record_impressions(
                    Impression("history", customer, name) for customer in range(kind.history.impressions)
                )
                self.engine.record_responses(
                    Response("history", customer, name, "positive")
                    for customer in range(kind.history.positives)
                )
