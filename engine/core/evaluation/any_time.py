"""Intervals that hold however often one looks."""

import math

_RISK = 0.05
_TIGHTEST_EVENTS = 50


def deviations(events: float) -> float:
    """How many standard errors a 95% interval needs on each side, in place of 1.96, after this many events.

    It is the normal mixture boundary of Robbins (1970), which a sum of independent terms ever crosses with a chance of
    5%: 3.4 after 100 events, 3.0 after 1,000, and 4.0 after a million.
    """
    ratio = events / _TIGHTEST_EVENTS
    return math.sqrt((1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(_RISK)))
