"""Sums over each channel's actions, so that many channels are worked on at once."""

import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import Floats, Ints


class Channels:
    """The channel of each action, for actions that are sorted by channel. Actions are the last axis."""

    def __init__(self, numbers: Ints) -> None:
        self.numbers = numbers
        opens = np.append(True, numbers[1:] != numbers[:-1])
        self._starts = np.flatnonzero(opens)
        self._sizes = np.diff(np.append(self._starts, len(numbers)))

    def sum(self, by_action: Floats) -> Floats:
        return np.add.reduceat(by_action, self._starts, axis=-1)

    def max[N: (np.int64, np.float64)](self, by_action: NDArray[N]) -> NDArray[N]:
        return np.maximum.reduceat(by_action, self._starts, axis=-1)

    def most[N: (np.int64, np.float64)](self, by_action: NDArray[N]) -> NDArray[N]:
        """For each action, the largest value in its channel."""
        return self.spread(self.max(by_action))

    def spread[N: (np.int64, np.float64)](self, by_channel: NDArray[N]) -> NDArray[N]:
        return by_channel.repeat(self._sizes, axis=-1)

    def total(self, by_action: Floats) -> Floats:
        """For each action, the sum over its channel."""
        return self.spread(self.sum(by_action))
