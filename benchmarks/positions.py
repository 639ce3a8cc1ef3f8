"""Regret on pages with several offers, through the real `Engine`: `python benchmarks/positions.py [SEEDS]`.

Each world is played twice. In the *blind* run every impression says `"position": 1`, which switches the correction off.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np

from engine import Engine, Impression, Request, Response
from engine.simulation.comparison import margin

HOUR_MS, START_MS = 3_600_000, 1_800_000_000_000
HOURS, LAUNCH_HOUR = 168, 48


class World(NamedTuple):
    effects: tuple[float, ...]
    rates: tuple[float, ...] | int
    """Or how many to draw. The first action is launched on the third day."""
    requests: int = 150


WORLDS = {
    "a better newcomer": World((1, 0.45, 0.2), (0.06, 0.04, 0.03, 0.02)),
    "12 actions": World((1, 0.45, 0.2), 12),
    "30 actions, 6 positions": World((1, 0.7, 0.55, 0.45, 0.4, 0.35), 30),
    "12 actions, a mild effect": World((1, 0.8, 0.7), 12),
    "equal positions, a newcomer": World((1, 1, 1), (0.06, 0.04, 0.03, 0.02)),
    "equal positions, 12 actions": World((1, 1, 1), 12),
    "equal positions, 30 actions": World((1,) * 6, 30),
    "equal positions, little traffic": World((1, 1, 1), 12, requests=20),
}


def play(world: World, seed: int, blind: bool = False) -> tuple[float, bool]:
    """The expected positives lost against ranking by the true rates, and whether the best led on the last day."""
    rng, now_ms, effects = np.random.default_rng(seed), START_MS, np.array(world.effects)
    rates = np.array(world.rates) if isinstance(world.rates, tuple) else rng.lognormal(-3.4, 0.5, world.rates)
    engine = Engine(seed=seed, clock=lambda: now_ms, grace="1h")
    engine.put_actions({"action_id": n, "channel": "c", "direction": "inbound"} for n in range(len(rates)))
    engine.pause(0)
    lost, led = 0.0, 0
    for hour in range(HOURS):
        if hour == LAUNCH_HOUR:
            engine.resume(0)
        decisions = engine.decide(
            Request(hour, f"{hour}-{n}", "c", limit=len(effects)) for n in range(world.requests)
        )
        ids = [(hour, d.customer_id, offer.action_id) for d in decisions for offer in d.actions]
        engine.record_impressions(Impression(*own, position=1 if blind else None) for own in ids)
        shown = np.array([int(action) for *_, action in ids]).reshape(-1, len(effects))
        chances = rates[shown] * effects
        now_ms += 60_000
        won = np.flatnonzero(rng.random(chances.shape) < chances)
        engine.record_responses(Response(*ids[n], "positive") for n in won)
        now_ms += HOUR_MS - 60_000
        best = np.sort(rates[hour < LAUNCH_HOUR :])[::-1][: len(effects)] @ effects
        lost += best * world.requests - chances.sum()
        led += (hour >= HOURS - 24) * np.count_nonzero(shown[:, 0] == rates.argmax())
    return lost, led > 12 * world.requests


def main(seeds: int) -> None:
    print(
        "| World | Blind | With positions | Difference | The best leads: blind, with |\n|---|---|---|---|---|"
    )
    with ProcessPoolExecutor() as pool:
        for name, world in WORLDS.items():
            runs = pool.map(play, *zip(*product([world], range(seeds), (True, False)), strict=True))
            (blind, lost), (blind_led, led) = np.array(list(runs)).reshape(seeds, 2, 2).T
            change = lost - blind
            figures = f"{blind.mean():.0f} | {lost.mean():.0f} | {change.mean():+.0f} ± {margin(change):.0f}"
            print(f"| {name} | {figures} | {blind_led.sum():.0f}, {led.sum():.0f} of {seeds} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
