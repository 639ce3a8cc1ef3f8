"""How much of its response an impression has had time to get.

An impression of age t counts as F(t) of a trial, where F is the share of positives that arrive by that age
(Chapelle 2014). Each action's F is learned, and shrunk towards its channel's.

When a channel's positives stop altogether, a late feed is likelier than the death of its actions. Ages are then
measured to the last positive, and the impressions since are set aside as *silent*.
"""

from typing import NamedTuple

import numpy as np

from engine.core.adaptive_channels import Channels
from engine.core.arrays import Floats, Ints
from engine.core.history import DELAY_EDGES_MS, Past

_CHANNEL_POSITIVES = 30.0
"""An action's own delays weigh as much as its channel's once it has this many positives."""
_SILENCE = 5.0
"""Positives that must fail to arrive before a feed counts as late."""
_BIN_RATIO = 2 ** (1 / 3)
_TINY = 1e-12


class Ripeness(NamedTuple):
    share: Floats
    """F, bucket by action."""
    doubt: Floats
    """The variance of F's relative error: neither ages nor delays are stored exactly."""
    silent: Floats
    """By action, the trials that were set aside."""
    unseen: Floats
    """By action, how far the rate may yet grow, as a factor, through delays longer than any age so far."""


def ripeness(past: Past, channels: Channels, window_ms: Ints, pending: Floats, now_ms: int) -> Ripeness:
    bins = np.flatnonzero(past.delays.any(axis=1))
    shown = past.shown.sum(axis=0)
    unknown = (1 + shown) / (1 + np.maximum(shown - pending, 0))
    if not len(bins):
        return Ripeness(np.ones_like(past.shown), np.zeros_like(past.shown), np.zeros_like(shown), unknown)
    bins = np.arange(bins[0], bins[-1] + 1)
    times_ms = np.linspace(past.first_ms, past.last_ms, 3)[..., None]
    delays = _Delays(bins, _shares(past, channels, bins, window_ms, now_ms - times_ms))

    # Only pending impressions can be unripe: not those that were declined, nor those whose windows closed.
    unanswered = past.shown - past.positives
    reach_ms = np.minimum(past.mean_ms - times_ms[0], times_ms[2] - past.mean_ms)
    waiting, doubt = delays.waiting(now_ms - past.mean_ms, reach_ms)
    held = np.minimum(pending / ((unanswered * waiting).sum(axis=0) + _TINY), 1)
    share, doubt = 1 - waiting * held, doubt * held

    # Positives that are timed in the future come before their age. They show for themselves what is ripe.
    answered_ms = channels.spread(channels.max(past.answered_ms.astype(float)))
    if (ahead := answered_ms > now_ms).any():
        usual = channels.total(past.shown * past.positives.sum(axis=0) / (shown + 1))
        share = np.clip(ahead * channels.total(past.positives) / (usual + _TINY), share, 1)

    rate = past.positives.sum(axis=0) / ((past.shown * share).sum(axis=0) + 1)
    waited, doubted = delays.waiting(answered_ms - past.mean_ms, reach_ms)
    missed = (unanswered * np.maximum(waited - waiting, 0)).sum(axis=0) * rate
    all_missed = channels.total(missed)
    # Once its windows have closed, only other actions' silence can excuse an action's own.
    excused = np.where(
        all_missed - channels.spread(channels.max(missed)) > _SILENCE / 2,
        1,
        np.minimum(pending / ((unanswered * waited).sum(axis=0) + _TINY), 1),
    )
    late = all_missed > _SILENCE
    skipped = np.maximum(share - (1 - waited * excused), 0) * late
    share, doubt = share - skipped, np.where(late, doubted, doubt)

    # If positives still came in at the greatest age seen, they may go on at that pace until the window ends.
    age_ms = ((channels.total(past.shown) > 0) * (now_ms - times_ms[0])).max(axis=0) + 1
    lately = delays.beyond(age_ms[None] / 2)[0]
    unseen = 1 + lately * np.maximum(window_ms / age_ms - 1, 0)
    unseen = np.where(answered_ms > 0, np.minimum(unseen, unknown), unknown)
    return Ripeness(share, (doubt / (share + 0.01)) ** 2 / 24, (unanswered * skipped).sum(axis=0), unseen)


class _Delays:
    """Each action's distribution of delays."""

    def __init__(self, bins: Ints, shares: Floats) -> None:
        self._edges_ms = DELAY_EDGES_MS[bins[0] : bins[-1] + 2]
        self._shares = np.concatenate([shares, np.zeros_like(shares[:1])])
        self._beyond = np.cumsum(self._shares[::-1], axis=0)[::-1]

    def beyond(self, ages_ms: Floats) -> Floats:
        """The share of positives that come later than each age. The last axis is the actions."""
        places = np.interp(ages_ms + 1, self._edges_ms, np.arange(len(self._edges_ms)))
        bins, actions = places.astype(np.int64), self._shares.shape[1]
        cells = bins * actions + np.arange(actions)
        share: Floats = self._beyond.take(cells) - (places - bins) * self._shares.take(cells)
        return share

    def waiting(self, ages_ms: Floats, reach_ms: Floats) -> tuple[Floats, Floats]:
        """For ages that spread `reach_ms` to either side: the share still to come, and its range."""
        young = (ages_ms - reach_ms).min(axis=1) < self._edges_ms[-1] * _BIN_RATIO
        waiting, span = np.zeros((2, *ages_ms.shape))
        ages_ms, reach_ms = ages_ms[young], reach_ms[young]
        waiting[young] = (self.beyond(ages_ms - 0.6 * reach_ms) + self.beyond(ages_ms + 0.6 * reach_ms)) / 2
        most = self.beyond((ages_ms - reach_ms) / _BIN_RATIO)
        span[young] = most - self.beyond((ages_ms + reach_ms) * _BIN_RATIO)
        return waiting, span


def _shares(past: Past, channels: Channels, bins: Ints, window_ms: Ints, ages_ms: Floats) -> Floats:
    """The share of each action's positives that falls in each delay bin.

    A bin's positives are divided by those expected of the impressions that are old enough to have passed it,
    so that young impressions do not make delays look short.
    """
    starts_ms, widths_ms = DELAY_EDGES_MS[bins], np.diff(DELAY_EDGES_MS)[bins]
    passed = np.clip((ages_ms + 1 - starts_ms) / widths_ms, 0, 1).mean(axis=0)
    in_window = starts_ms[:, None] <= window_ms
    exposed, delays = passed.T @ past.shown * in_window, past.delays[bins]
    positives, pooled = delays.sum(axis=0), channels.sum(delays)
    shares = channels.spread(pooled / (pooled.sum(axis=0) + _TINY))
    for _ in range(2):
        trials = (shares * exposed).sum(axis=0) + _TINY
        usual = channels.total(positives) / channels.total(trials)
        expected = exposed * ((positives + 2) / (trials + 2 / (usual + _TINY)))
        shares = pooled / (channels.sum(expected) + 1)
        shares = channels.spread(shares / (shares.sum(axis=0) + _TINY))
    own: Floats = (delays + _CHANNEL_POSITIVES * shares) / (expected + _CHANNEL_POSITIVES) * in_window
    own /= own.sum(axis=0) + _TINY
    return own
