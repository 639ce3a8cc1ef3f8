"""Effects level off: two reasons to like an offer seldom count twice as much as one.

    a customer's effect = ceiling x tanh((centre + the sum of the tables) / ceiling)

Each action's ceiling and centre are learned. Under a high ceiling this is the plain sum. Under a low one, the tables
can be steep at the edge of the action's audience, and still give about one rate to everyone inside it.
"""

import numpy as np

from engine.core.arrays import Floats, Ints, Singles

_USUAL_CEILING, _USUAL_ACTIONS = 3.0, 0.5
"""An action's ceiling is expected to be like the others', among which this one counts as so many."""
_CENTRE_SHARE = 0.75
"""A centre is expected at this share of the others' mean. At 1, all could drift out to where every table is flat."""
PRIOR_VARIANCES = np.array([1.0, 0.2, 1.0])
"""Of the centre, of the log of the ceiling, and of the log of a factor on the sum."""


def levelled_off[Numbers: (Floats, Singles)](sums: Numbers, ceilings: Numbers) -> tuple[Numbers, Numbers]:
    """The effects, and their slopes by the sums."""
    shares = np.tanh(sums / ceilings)
    return ceilings * shares, 1 - shares * shares


class Effects:
    """Each example's effect during a fit."""

    def __init__(self, actions: Ints) -> None:
        self._actions, self._sums = actions, np.zeros(len(actions), np.float32)
        self.centres: Floats = np.zeros(actions.max() + 1)
        self.reshape(self.centres, self.centres + _USUAL_CEILING)

    def add(self, table: Floats, places: Ints, middles: Floats | float = 0.0) -> None:
        """Add to the tables, and `middles` to the centres. `places` has each example's, in action by cell."""
        self.centres = self.centres + middles
        self._sums += (table.T + middles).T.astype(np.float32).take(places)
        self.values, self.slopes = levelled_off(self._sums, self._own_ceilings)

    def reshape(self, centres: Floats, ceilings: Floats) -> None:
        self.ceilings, self._own_ceilings = ceilings, ceilings.astype(np.float32)[self._actions]
        self.add(np.zeros_like(centres), self._actions, centres - self.centres)

    def derivatives(self) -> list[Singles]:
        """Of each example's effect, by each of the three in `PRIOR_VARIANCES`."""
        by_factor = self._sums * self.slopes
        return [self.slopes, self.values - by_factor, by_factor]

    def gaps(self) -> Floats:
        """Action by each of those three: how far the prior's mean is from the present value."""
        logs = np.log(self.ceilings / _USUAL_CEILING)
        usual = logs.sum() / (len(logs) + _USUAL_ACTIONS)
        centres = _CENTRE_SHARE * self.centres.mean() - self.centres
        return np.column_stack([centres, usual - logs, np.zeros_like(logs)])
