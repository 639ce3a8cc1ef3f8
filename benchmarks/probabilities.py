"""What logging the first offer's probability costs `Engine.decide`: python benchmarks/probabilities.py

Passes with it and without it take turns, and each side's best counts.
"""

import time
from contextlib import nullcontext
from itertools import repeat
from unittest.mock import patch

import numpy as np

from engine import Engine, Impression, Request, Response
from engine.core.deciding.arbitration import Arbitration

rng = np.random.default_rng(0)


def taught(actions, *, rules=False, **settings):
    engine, count = Engine(seed=1, clock=lambda: 1_800_000_000_000, **settings), max(40_000, 100 * actions)
    engine.put_actions(
        {"action_id": n, "channel": "web", "direction": "inbound"}
        | ({"eligibility": [{"attribute": "age", "op": ">", "value": 10 + n % 50}]} if rules else {})
        for n in range(actions)
    )
    shown = rng.integers(actions, size=count)
    rates = rng.beta(8, 150, actions)[shown] * np.where(np.arange(count) % 3 == shown % 3, 2, 1)
    outcomes = np.where(rng.random(count) < rates, "positive", "negative").tolist()
    engine.record_impressions(
        Impression(n, n, own, attributes=customer(n)) for n, own in enumerate(shown.tolist())
    )
    engine.record_responses(Response(n, n, own, outcomes[n]) for n, own in enumerate(shown.tolist()))
    engine.sync()
    return engine


def customer(number):
    return {"segment": "abc"[number % 3], "age": 18 + number * 7 % 60}


def speed_kept(engine, requests, size, *, fresh):
    """With `fresh`, each call follows a change, as if the beliefs had moved."""
    best, belief = [np.inf, np.inf], engine.beliefs()["0"]
    for turn in range(16):
        off = patch.object(Arbitration, "_probabilities", lambda *_: repeat(None))
        with nullcontext() if turn % 2 else off:
            start = time.process_time()
            for at in range(0, len(requests), size):
                if fresh:
                    engine._decider.update([belief], [])
                engine.decide(requests[at : at + size])
        best[turn % 2] = min(best[turn % 2], time.process_time() - start)
    return best[0] / best[1]


def main():
    plain = [Request(f"r{n}", f"c{n}", "web") for n in range(10_000)]
    known = [Request(f"r{n}", f"c{n}", "web", attributes=customer(n)) for n in range(10_000)]
    scores = (
        dict(zip(map(str, range(100)), rng.beta(8, 150, 100).tolist(), strict=True)) for _ in range(4_000)
    )
    cases = {f"{n:,} actions": (taught(n), plain) for n in (100, 1_000)}
    cases |= {f"{n:,} actions with rules": (taught(n, rules=True), known) for n in (100, 1_000)}
    cases["epsilon-greedy"] = taught(100, policy="epsilon-greedy"), plain
    cases["100 scores"] = (
        taught(100),
        [Request(f"r{n}", f"c{n}", "web", scores=own) for n, own in enumerate(scores)],
    )
    cases["personal model"] = taught(100, predictors="all"), known
    print("The share of its speed that is kept: 2,000 a call; the same with new beliefs for each; one a call")
    for name, (engine, requests) in cases.items():
        ways = (requests, 2_000, False), (requests, 2_000, True), (requests[:1_000], 1, False)
        print(name, *(f"{speed_kept(engine, own, size, fresh=fresh):.2f}" for own, size, fresh in ways))


if __name__ == "__main__":
    main()
