"""Many tests run again at once under one policy, on counts instead of single events.

The engine's own tally and beliefs do the learning, with a channel for each test, and its own policies choose.
"""

from collections.abc import Callable

import numpy as np

from engine.core.arrays import Floats, Ints, Rows
from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.counting.entries import ENTRY
from engine.core.counting.events import NEGATIVE, NO_GROUP, NO_NUMBER, POSITIVE
from engine.core.learning.learner import Learner
from engine.core.learning.policies import POLICIES, Choices
from engine.core.messages import Action, codec

_START_MS, _STEP_MS = 1_767_225_600_000, 3_600_000
DRAWS_AN_ACTION = 12
"""A round's requests are split in the proportions of a sample of draws. On average that is the same split,
and the sample is large enough that an even split leaves no action out."""
_SMALL_SAMPLE_CELLS, _SMALL_SAMPLE_DRAWS = 250_000, 200

_WEIGHED = np.dtype([(name, np.int64 if name == "sign" else ENTRY[name]) for name in ENTRY.names or ()])
"""A ledger entry whose sign says how many impressions it stands for."""


def replay(
    rates: Floats,
    traffic: Ints,
    settings: Settings,
    rounds: int,
    rng: np.random.Generator,
    on_round: Callable[[], object] = lambda: None,
) -> Ints:
    """How often each action is shown. `rates` is test by action; the policy learns after each round."""
    tests, actions = rates.shape
    learner = Learner(catalogue := Catalogue(settings))
    puts = [codec.encode(Action(slot, slot // actions, "inbound")) for slot in range(rates.size)]
    catalogue.put(puts, [_START_MS] * len(puts))
    shown = np.zeros(rates.shape, np.int64)
    draws = max(DRAWS_AN_ACTION * actions, min(_SMALL_SAMPLE_CELLS // rates.size, _SMALL_SAMPLE_DRAWS))
    policy, allowed = POLICIES[settings.policy], np.ones((tests, draws, actions), np.bool_)
    for done in range(rounds):
        learner.refresh()
        betas = np.array([(b.alpha, b.beta) for b in map(learner.beliefs.__getitem__, catalogue.slots)])
        numbers = policy.ranking(Choices(allowed, *betas.T.reshape(2, tests, 1, actions)), settings, rng)
        winners = numbers.argmax(axis=2) + np.arange(tests)[:, None] * actions
        shares = np.bincount(winners.ravel(), minlength=rates.size).reshape(rates.shape) / draws
        offered = rng.multinomial(traffic * (done + 1) // rounds - traffic * done // rounds, shares)
        positives = rng.binomial(offered, rates)
        shown += offered
        time_ms = _START_MS + done * _STEP_MS
        learner.count(
            [_entries(time_ms, positives.ravel(), (offered - positives).ravel())], time_ms + _STEP_MS
        )
        on_round()
    return shown


def _entries(time_ms: int, positives: Ints, negatives: Ints) -> Rows:
    entries = np.zeros(2 * len(positives), _WEIGHED)
    entries["time_ms"], entries["closes_ms"] = time_ms, time_ms + _STEP_MS
    entries["score"], entries["group"] = NO_NUMBER, NO_GROUP
    entries["slot"] = np.tile(np.arange(len(positives)), 2)
    entries["standing"] = np.repeat([POSITIVE, NEGATIVE], len(positives))
    entries["sign"] = np.concatenate([positives, negatives])
    return entries.compress(entries["sign"] > 0)
