"""The model's effects as people are shown them: by attribute alone, and against the average customer."""

from collections.abc import Sequence

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.learning.personal.regression import Term

_DOUBTING_CUSTOMERS = 10
"""A cell with no more customers than this takes at most half of what they seem to share."""


def reasons_of(attributes: Sequence[Term], typical: Ints, effects: Floats, slopes: Floats) -> list[Floats]:
    """For each attribute, the log of its lifts, action by cell.

    `typical` are examples that stand for all, `effects` are theirs by action, and `slopes` say how much of a table
    counts under each action's ceiling. What the tables then leave over, such as the segments' effects, each attribute
    takes as far as it explains it, the most important first.
    """
    reasons = [slopes[:, None] * term.effects for term in attributes]
    left = effects - sum(own[:, term.cells[typical]] for own, term in zip(reasons, attributes, strict=True))
    left -= left.mean(axis=1, keepdims=True)
    for number in np.argsort([-term.spread(term.effects) for term in attributes]).tolist():
        members = np.eye(len(attributes[number].shares))[attributes[number].cells[typical]]
        taken = left @ members / (members.sum(axis=0) + _DOUBTING_CUSTOMERS)
        reasons[number], left = reasons[number] + taken, left - taken @ members.T
    averages = (np.exp(own) @ term.shares for own, term in zip(reasons, attributes, strict=True))
    return [own - np.log(average)[:, None] for own, average in zip(reasons, averages, strict=True)]
