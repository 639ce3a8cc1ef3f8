"""Each action's distribution of delays from impression to positive, shrunk towards its channel's."""

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.counting.past import DELAY_EDGES_MS, Past, bins_passed
from engine.core.learning.channels import Channels

_CHANNEL_POSITIVES = 30.0
"""An action's own delays weigh as much as its channel's once it has this many positives."""
_TAIL_POSITIVES, _TAIL_SHARE, _TAIL_LENGTH = 10, 0.9, 2
_TINY = 1e-12


def delays(past: Past, channels: Channels, window_ms: Ints, heard_ms: Ints) -> tuple[Floats, Floats]:
    """The share of positives that come within each number of delay bins, and the age past which next to none does.

    A bin's positives are divided by those expected of the impressions that were old enough at `heard_ms` to have
    reached it, so that young impressions do not make delays look short.
    """
    bins, actions = past.delays.shape
    ages_ms = heard_ms - past.mean_ms
    cells = [bins_passed(ages_ms, wholly=wholly) * actions + np.arange(actions) for wholly in (True, False)]
    halves = np.tile(past.shown.ravel() / 2, 2)  # an impression counts half in the bin that it is passing
    by_age = np.bincount(np.ravel(cells), halves, (bins + 1) * actions).reshape(-1, actions)
    used = np.flatnonzero(past.delays.any(axis=1))
    counts, in_window = past.delays[used], DELAY_EDGES_MS[used, None] <= window_ms
    exposed = np.maximum(np.cumsum(by_age[::-1], axis=0)[::-1][used + 1], counts)
    positives, pooled = counts.sum(axis=0), channels.total(counts)
    usual = pooled / (pooled.sum(axis=0) + _TINY)
    for _ in range(2):
        trials = (usual * exposed).sum(axis=0) + _TINY
        channel_rate = channels.total(positives) / channels.total(trials)
        expected = exposed * in_window * (positives + 2) / (trials + 2 / (channel_rate + _TINY))
        usual = pooled / (channels.total(expected) + 1)
        usual /= usual.sum(axis=0) + _TINY
    own = (counts + _CHANNEL_POSITIVES * usual) / (expected + _CHANNEL_POSITIVES) * in_window
    shares = np.zeros((bins + 1, actions))
    shares[used + 1] = own / (own.sum(axis=0) + _TINY)
    within = np.cumsum(shares, axis=0)
    tail_ms = _TAIL_LENGTH * DELAY_EDGES_MS[np.argmax(within >= _TAIL_SHARE, axis=0)]
    return within, np.where(positives < _TAIL_POSITIVES, np.inf, tail_ms)
