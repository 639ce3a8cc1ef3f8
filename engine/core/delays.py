"""How much of its response an impression has had time to get.

An impression of age t counts as F(t) of a trial, where F is the share of positives that arrive by that age
(Chapelle 2014). F is learned: a delay bin's share is its positives over those expected of the impressions
that are old enough to have passed it, so young impressions do not make delays look short. Each action has its
own F, shrunk towards its channel's.
"""

from typing import NamedTuple

import numpy as np

from engine.core.adaptive_channels import Channels
from engine.core.arrays import Floats, Ints
from engine.core.history import DELAY_EDGES_MS, Past

_CHANNEL_POSITIVES = 30.0
"""An action's own delays weigh as much as its channel's once it has this many positives."""
_BIN_RATIO = 2 ** (1 / 3)
_TINY = 1e-12


class Ripeness(NamedTuple):
    share: Floats
    """F, bucket by action."""
    doubt: Floats
    """The variance of F's relative error: neither ages nor delays are stored exactly."""
    unseen: Floats
    """By action, how far the rate may yet grow, as a factor, through delays longer than any age so far."""


def ripeness(past: Past, channels: Channels, window_ms: Ints, pending: Floats, now_ms: int) -> Ripeness:
    bins = np.flatnonzero(past.delays.any(axis=1))
    if not pending.any() or not len(bins):
        return Ripeness(np.ones_like(past.shown), np.zeros_like(past.shown), np.ones(len(pending)))
    delays, starts_ms, ends_ms = past.delays[bins], DELAY_EDGES_MS[bins], DELAY_EDGES_MS[bins + 1]
    ages_ms = now_ms - np.linspace(past.first_ms, past.last_ms, 4)[..., None]
    passed = _passed(ages_ms, starts_ms, ends_ms).mean(axis=0)
    in_window = _passed(window_ms[:, None] * _BIN_RATIO, starts_ms, ends_ms).T
    exposed = passed.T @ past.shown * in_window

    positives = delays.sum(axis=0)
    pooled = channels.total(delays)
    shape = pooled / (pooled.sum(axis=0) + _TINY)
    for _ in range(2):
        trials = (shape * exposed).sum(axis=0) + _TINY
        usual = channels.total(positives) / channels.total(trials)
        expected = exposed * ((positives + 2) / (trials + 2 / (usual + _TINY)))
        shape = pooled / (channels.total(expected) + 1)
        shape /= shape.sum(axis=0) + _TINY
    shape = (delays + _CHANNEL_POSITIVES * shape) / (expected + _CHANNEL_POSITIVES) * in_window
    shape /= shape.sum(axis=0) + _TINY

    # Only pending impressions can be unripe: not those that were declined, nor those whose windows closed.
    waiting = (1 - passed) @ shape
    unripe = (past.shown - past.positives) * waiting
    held = np.minimum(pending / (unripe.sum(axis=0) + _TINY), 1)
    share = 1 - waiting * held
    oldest = _passed(ages_ms[0] * _BIN_RATIO, starts_ms, ends_ms)
    youngest = _passed(ages_ms[-1] / _BIN_RATIO, starts_ms, ends_ms)
    doubt = ((oldest - youngest) @ shape * held / (share + 0.01)) ** 2 / 24

    # If positives still came in at the greatest age seen, they may go on at that pace until the window ends.
    age_ms = ((channels.total(past.shown) > 0) * ages_ms[0]).max(axis=0) + 1
    lately = (shape * (ends_ms[:, None] > np.maximum(age_ms / 2, 1))).sum(axis=0)
    return Ripeness(share, doubt, 1 + lately * np.maximum(window_ms / age_ms - 1, 0) * (pending > 0))


def _passed(ages_ms: Floats, starts_ms: Floats, ends_ms: Floats) -> Floats:
    """The share of each delay bin that lies at or before each age."""
    return np.minimum(np.maximum((ages_ms + 1 - starts_ms) / (ends_ms - starts_ms), 0), 1)
