"""A channel's history in a few steps, whose traffic shrinks geometrically towards now."""

import numpy as np

from engine.core.arrays import Floats, Ints, Mask
from engine.core.counting.past import Past
from engine.core.learning.channels import Channels

_STEPS = 16
_FINEST_POSITIVES = 3
_MOMENT_MS = 1_000
BRIEF = 0.05
"""A time is brief if it is under this share of the response window."""


class Steps:
    """Which step each bucket belongs to. A channel with fewer steps than another has empty ones at the start."""

    def __init__(self, past: Past, channels: Channels, window_ms: Ints, now_ms: int) -> None:
        traffic = channels.sum(past.shown)
        since = np.cumsum(traffic[::-1], axis=0)[::-1]
        lump = _last_lump(past, traffic > 0, channels.max(window_ms), now_ms)
        since = np.where(lump, (since * lump).max(axis=0), since)
        total = np.maximum(since[0], 1)
        finest = total * np.minimum(
            _FINEST_POSITIVES / (channels.sum(past.positives.sum(axis=0)) + 1e-9), 0.5
        )
        log_ratio = np.maximum(np.log(total / finest) / (_STEPS - 1), 0.25)
        steps = np.floor(np.log(total / np.maximum(since, finest)) / log_ratio + 1e-6)
        # An empty bucket opens no step, so that other channels' buckets change nothing.
        steps = np.maximum.accumulate(np.where(traffic > 0, steps, -1), axis=0)
        opens = np.diff(steps, axis=0, prepend=-1) > 0
        self._shape = count, actions = max(int(opens.sum(axis=0).max()), 1), past.shown.shape[1]
        places = np.maximum(count - 1 - opens.sum(axis=0) + np.cumsum(opens, axis=0), 0)
        self._cells = (channels.spread(places) * actions + np.arange(actions)).ravel()

    def sum(self, table: Floats) -> Floats:
        """From bucket by action to step by action."""
        sums = np.bincount(self._cells, table.ravel(), self._shape[0] * self._shape[1])
        return sums.reshape(self._shape).astype(np.float64)


def _last_lump(past: Past, used: Mask, window_ms: Ints, now_ms: int) -> Mask:
    """The newest buckets, if they came in one go after a much longer pause. Their order is a file's, not the world's.

    A channel's first traffic has no pause before it, so it is judged by the pause since.
    """
    first_ms, ends_ms = past.first_ms[:, None], np.maximum.accumulate(past.last_ms[:, None] * used, axis=0)
    before_ms = np.vstack([np.zeros_like(ends_ms[:1]), ends_ms[:-1]])
    pause_ms = np.where(before_ms > 0, first_ms - before_ms, 100 * (now_ms - ends_ms[-1]) + _MOMENT_MS)
    longest_ms = np.maximum(np.minimum(pause_ms / 3, window_ms * BRIEF), _MOMENT_MS)
    starts = used & (pause_ms >= _MOMENT_MS) & (ends_ms[-1] - first_ms < longest_ms)
    lump: Mask = np.logical_or.accumulate(starts, axis=0)
    return lump
