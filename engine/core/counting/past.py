"""Some actions' history, as the policies read it."""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints

UPLOAD_MS = 3_600_000
"""Old events that arrive with shorter pauses than this belong to one upload."""
DELAY_EDGES_MS = np.concatenate([[0.0, 1.0], 2.0 ** (np.arange(9, 117) / 3)])
"""Delays are counted between these: none at all, under 8 ms, then three bins a doubling up to 14 years."""


class Lower(NamedTuple):
    """The part of a `Past` that stood below the top. Tables are bucket by pair of action and band."""

    action: Ints
    band: Ints
    shown: Floats
    positives: Floats
    scores: Floats
    scored_positives: Floats


class Past(NamedTuple):
    """Some actions' history. Buckets run from oldest to newest; tables are bucket by action."""

    first_ms: Ints
    last_ms: Ints
    mean_ms: Floats
    shown: Floats
    positives: Floats
    scores: Floats
    """The sum of the impressions' scores."""
    scored_positives: Floats
    with_predictors: Floats
    """The impressions that had any."""
    delays: Floats
    """Positives, delay bin by action."""
    answered_ms: Ints
    """By action, the time of the latest positive."""
    arrived_ms: Ints
    lag_ms: Ints
    """By action, when its latest event that was already old arrived, and how old the oldest of that upload was."""
    lower: Lower


def bins_passed(ages_ms: Floats | Ints, *, wholly: bool = False) -> Ints:
    """How many delay bins begin at or before each age; or how many hold no longer delay than it."""
    return np.searchsorted(DELAY_EDGES_MS[1:] - 1 if wholly else DELAY_EDGES_MS[:-1], ages_ms, side="right")
