"""`Engine.decide` against Vowpal Wabbit and MABWiser, in one process, per CPU-second.

    pip install -e '.[benchmarks]' && python benchmarks/decide_python.py

All three learn from the same log, then answer the same requests, and every answer is checked. The engine runs
as shipped: it validates each request and returns typed decisions. The peers return only an action's number.
Vowpal Wabbit gets its cheapest exploring mode (`--cb_explore`, epsilon-greedy) and one example parsed ahead
of time; only scores need its `--cb_explore_adf`. MABWiser gets Thompson sampling and whole batches; it cannot
take scores. Neither has rules, so numpy applies them to what they predict.
"""

import argparse
import random
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from rich.console import Console
from rich.table import Table
from scipy import stats
from vowpalwabbit import Workspace

from engine import Engine

EPSILON = 0.05
SHOWN = 400
"""Impressions of each action in the log."""
SEGMENTS = "abcd"
BEST_SCORE, OTHER_SCORE = 0.6, 0.02


class Case(NamedTuple):
    name: str
    actions: int
    batch: int
    rules: bool = False
    scores: bool = False


CASES = [
    Case("batches", 10, 2_000),
    Case("batches", 100, 2_000),
    Case("batches", 1_000, 2_000),
    Case("one a call", 100, 1),
    Case("rules on every action", 100, 2_000, rules=True),
    Case("scores on every request", 100, 2_000, scores=True),
]


class World:
    """The log that everyone learns from, and the requests."""

    def __init__(self, case: Case) -> None:
        rng = np.random.default_rng(case.actions)
        self.case = case
        self.names = [f"offer-{number}" for number in range(case.actions)]
        self.positives = rng.binomial(SHOWN, np.minimum(rng.lognormal(np.log(0.05), 0.5, case.actions), 1))
        self.log = [(a, n, n < self.positives[a]) for a in range(case.actions) for n in range(SHOWN)]
        random.Random(0).shuffle(self.log)
        self.least_age = 18 + np.arange(case.actions) % 40
        self.segment = np.arange(case.actions) % len(SEGMENTS)
        self.requests = [self._request(number) for number in range(2_000)]

    def eligible(self, request: dict) -> np.ndarray:
        given = request["attributes"]
        return (self.least_age <= given["age"]) & (self.segment != SEGMENTS.index(given["segment"]))

    def _request(self, number: int) -> dict:
        request = {"request_id": f"request-{number}", "customer_id": f"customer-{number}", "channel": "web"}
        if self.case.rules:
            request["attributes"] = {"age": 20 + number % 61, "segment": SEGMENTS[number % len(SEGMENTS)]}
        if self.case.scores:
            best = self.names[number % len(self.names)]
            request["scores"] = dict.fromkeys(self.names, OTHER_SCORE) | {best: BEST_SCORE}
        return request


class Contender(NamedTuple):
    decide: Callable[[list[dict]], list]
    shares: np.ndarray
    """How often each action should win a request with no rules or scores."""
    number: Callable[[object], int] = int


def engine(world: World) -> Contender:
    ours = Engine(seed=1, clock=lambda: 1_800_000_000_000)
    actions = [{"action_id": name, "channel": "web", "direction": "inbound"} for name in world.names]
    for action, age, segment in zip(actions, world.least_age, world.segment, strict=True):
        if world.case.rules:
            action["eligibility"] = [
                {"attribute": "age", "op": ">=", "value": age},
                {"attribute": "segment", "op": "!=", "value": SEGMENTS[segment]},
            ]
    ours.put_actions(actions)
    events = [{"request_id": n, "customer_id": "c", "action_id": world.names[a]} for a, n, _ in world.log]
    ours.record_impressions(events)
    outcomes = ("positive" if positive else "negative" for _, _, positive in world.log)
    ours.record_responses([{**event, "outcome": said} for event, said in zip(events, outcomes, strict=True)])
    beliefs = ours.beliefs()
    alpha, beta = np.array([(beliefs[name].alpha, beliefs[name].beta) for name in world.names]).T
    return Contender(
        ours.decide, win_shares(alpha, beta), lambda d: world.names.index(d.actions[0].action_id)
    )


def vowpal_wabbit(world: World) -> Contender:
    if world.case.scores:
        return vowpal_wabbit_with_scores(world)
    count = world.case.actions
    model = Workspace(f"--cb_explore {count} --epsilon {EPSILON} --cb_type dm --quiet")
    for action, _, positive in world.log[:20_000]:
        model.learn(f"{action + 1}:{-int(positive)}:{1 / count} |")
    example, numbers = model.parse("|"), range(count)

    def decide(requests: list[dict]) -> list[int]:
        if world.case.rules:
            chances = ((world.eligible(request) * model.predict(example)).cumsum() for request in requests)
            return [ends.searchsorted(random.random() * ends[-1], "right") for ends in chances]
        return [random.choices(numbers, model.predict(example))[0] for _ in requests]

    return Contender(decide, np.array(model.predict(example)))


def vowpal_wabbit_with_scores(world: World) -> Contender:
    model = Workspace(f"--cb_explore_adf --epsilon {EPSILON} --quiet")
    for _ in range(200):
        model.learn([f"0:-1:0.5 | score:{BEST_SCORE}", f"| score:{OTHER_SCORE}"])
        model.learn([f"| score:{BEST_SCORE}", f"0:0:0.5 | score:{OTHER_SCORE}"])
    numbers = range(world.case.actions)

    def decide(requests: list[dict]) -> list[int]:
        examples = ([f"| score:{score}" for score in request["scores"].values()] for request in requests)
        return [random.choices(numbers, model.predict(example))[0] for example in examples]

    return Contender(decide, np.empty(0))


def mabwiser(world: World) -> Contender | None:
    if world.case.scores:
        return None
    model = MAB(list(range(world.case.actions)), LearningPolicy.ThompsonSampling(), seed=1)
    actions, _, rewards = np.array(world.log).T
    model.fit(actions, rewards)

    def decide(requests: list[dict]) -> list[int]:
        if len(requests) == 1:
            return [model.predict()]
        contexts = np.zeros((len(requests), 1))
        if not world.case.rules:
            return model.predict(contexts)
        drawn = zip(requests, model.predict_expectations(contexts), strict=True)
        return [(world.eligible(r) * np.fromiter(draws.values(), float)).argmax() for r, draws in drawn]

    return Contender(decide, win_shares(1.0 + world.positives, 1.0 + SHOWN - world.positives))


def win_shares(alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """The chance that each Beta gives the highest draw, by numerical integration."""
    below = stats.beta.cdf(np.linspace(0, 1, 4_001)[:, None], alpha, beta)
    middle = np.maximum((below[1:] + below[:-1]) / 2, 1e-300)
    return (np.diff(below, axis=0) * middle.prod(axis=1, keepdims=True) / middle).sum(axis=0)


def check(world: World, contender: Contender, answers: list) -> None:
    chosen = np.array([contender.number(answer) for answer in answers])
    if world.case.rules:
        right = all(world.eligible(r)[action] for r, action in zip(world.requests, chosen, strict=True))
    elif world.case.scores:
        right = np.mean(chosen == np.arange(len(chosen)) % world.case.actions) > 1 - 2 * EPSILON
    else:
        counts, shares = np.bincount(chosen, minlength=world.case.actions), contender.shares.clip(0, 1)
        low, high = stats.binom.interval(1 - 1e-8, len(chosen), shares)
        right = ((low <= counts) & (counts <= high)).all()
    if not right:
        raise SystemExit(f"wrong answers in {world.case} from {contender.decide.__qualname__}")


def microseconds(world: World, contender: Contender, seconds: float) -> float:
    """The median CPU time of a decision, over passes through the requests."""
    size = world.case.batch
    calls = [world.requests[start : start + size] for start in range(0, len(world.requests), size)]
    passes: list[float] = []
    while len(passes) < 3 or sum(passes) < seconds:
        start = time.process_time()
        answers = [answer for call in calls for answer in contender.decide(call)]
        passes.append(time.process_time() - start)
    check(world, contender, answers)
    return float(np.median(passes)) / len(world.requests) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=1.0, help="CPU time for each timing")
    seconds = parser.parse_args().seconds
    table = Table("Case", "Actions", "Engine", "Vowpal Wabbit", "MABWiser", "Faster peer / engine")
    table.title = "CPU microseconds a decision"
    console = Console()
    for case in CASES:
        with console.status(f"{case.name}, {case.actions:,} actions"):
            world = World(case)
            contenders = (build(world) for build in (engine, vowpal_wabbit, mabwiser))
            ours, *peers = (contender and microseconds(world, contender, seconds) for contender in contenders)
        times = (f"{value:.1f}" if value else "cannot" for value in (ours, *peers))
        table.add_row(case.name, f"{case.actions:,}", *times, f"{min(filter(None, peers)) / ours:.1f}x")
    console.print(table)


if __name__ == "__main__":
    main()
