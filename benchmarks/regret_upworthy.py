"""Clicks lost on the headline tests of the Upworthy Research Archive (Matias et al. 2021, CC BY 4.0).

Each test is a channel, its observed click rates are taken as true, and it learns 40 times. There are tens of
millions of impressions, so they go to the engine's tally as ledger entries rather than as JSON.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from engine.core.arrays import blank
from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.counting.entries import ENTRY, UNANSWERED
from engine.core.counting.events import NO_GROUP, NO_NUMBER, POSITIVE
from engine.core.counting.tally import Tally
from engine.core.learning.learner import Learner
from engine.core.messages import codec
from engine.simulation.comparison import margin

_UPDATES = 40
_STEP_MS = 60_000


def upworthy(path: Path):
    with path.open(newline="") as file:
        arms = sorted(csv.DictReader(file), key=lambda arm: arm["test_id"])
    lost = {policy: _lost(arms, policy) for policy in ("thompson", "adaptive")}
    for policy, clicks in lost.items():
        print(
            f"{policy}: {clicks.mean():.1f} ± {margin(clicks):.1f} clicks lost a test, in {len(clicks):,} tests"
        )
    ratio = lost["adaptive"].mean() / lost["thompson"].mean()
    half = margin(lost["adaptive"] - ratio * lost["thompson"]) / lost["thompson"].mean()
    print(f"ratio: {ratio:.2f} ± {half:.2f}")


def _lost(arms, policy):
    rng, now_ms = np.random.default_rng(0), 1_767_225_600_000
    catalogue, tally = Catalogue(Settings(policy=policy)), Tally()
    learner = Learner(catalogue, tally)
    actions = [
        {"action_id": n, "channel": arm["test_id"], "direction": "inbound"} for n, arm in enumerate(arms)
    ]
    catalogue.put(codec.encode_items("actions", actions), [now_ms] * len(arms))
    impressions, clicks = (np.array([int(arm[name]) for arm in arms]) for name in ("impressions", "clicks"))
    tests = [np.array(channel.slots) for channel in catalogue.channels.values()]
    rates, total = clicks / impressions, np.zeros(len(arms))
    for _ in range(_UPDATES):
        tally.advance(now_ms)
        learner.refresh()
        alpha, beta = np.array(
            [(learner.beliefs[n].alpha, learner.beliefs[n].beta) for n in catalogue.slots]
        ).T
        shown = np.zeros(len(arms), int)
        for test in tests:
            shape = (impressions[test].sum() // _UPDATES, len(test))
            draws = rng.beta(alpha[test], beta[test], shape)
            shown[test] = np.bincount(draws.argmax(axis=1), minlength=len(test))
        entry = blank(
            ENTRY,
            time_ms=now_ms,
            closes_ms=now_ms + 1,
            score=NO_NUMBER,
            group=NO_GROUP,
            standing=UNANSWERED,
            sign=1,
        )
        entries = entry.repeat(shown.sum())
        entries["slot"] = np.arange(len(arms)).repeat(shown)
        entries["standing"][rng.random(len(entries)) < rates.repeat(shown)] = POSITIVE
        tally.add([entries], catalogue)
        total += shown
        now_ms += _STEP_MS
    return np.array([total[test] @ (rates[test].max() - rates[test]) for test in tests])


if __name__ == "__main__":
    upworthy(Path(sys.argv[1]))
