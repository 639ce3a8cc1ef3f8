"""Which actions each request may be offered, and which rule stands in the way of the others."""

from array import array
from collections.abc import Callable, Collection, Sequence
from itertools import repeat

import numpy as np

from engine.core.arrays import NEVER, Ints, Mask, hashes
from engine.core.deciding.snapshot import Snapshot
from engine.core.messages import CheckedRequest

_AUDIENCE_SEED = 4
_ODD = np.uint64(1)


Rule = Callable[[Sequence[CheckedRequest]], Mask]
"""What passes, by request and action."""


def channel_rules(snapshot: Snapshot) -> dict[str, Rule]:
    """The rules that can exclude one of these actions, by code and in order. Without any, all requests are alike."""
    rules: dict[str, Rule] = {}
    if snapshot.starts_ms.any():
        rules["not_started"] = lambda requests: snapshot.starts_ms <= _times_ms(requests)
    if (snapshot.ends_ms != NEVER).any():
        rules["ended"] = lambda requests: _times_ms(requests) < snapshot.ends_ms
    if eligibility := snapshot.eligibility:
        rules["ineligible"] = lambda requests: eligibility.passed([r.attributes or {} for r in requests])
    if (snapshot.reach < 1.0).any():
        rules["reach_cap"] = lambda requests: _in_audience(snapshot, [r.customer_id for r in requests])
    return rules


class Screening:
    """The rules applied, in order, to some requests of one channel. `allowed` has one row a request."""

    def __init__(
        self,
        snapshot: Snapshot,
        rules: dict[str, Rule],
        requests: Sequence[CheckedRequest],
        spent: Collection[str] = (),
        suppressed: Mask | None = None,
    ) -> None:
        self._snapshot, self._requests = snapshot, requests
        self.allowed: Mask = snapshot.all_allowed.repeat(len(requests), axis=0)
        self._left_after: list[tuple[str, Mask]] = []
        candidates = [request.candidates for request in requests]
        if candidates.count(None) < len(candidates):
            named = _named(snapshot, [names or () for names in candidates])
            named[[row for row, names in enumerate(candidates) if names is None]] = True
            self.apply("not_candidate", named)
        if suppressed is not None:
            self.apply("suppressed", ~suppressed)
        for code, passed in rules.items():
            self.apply(code, passed(requests))
        if spent:
            self.apply("budget", ~_named(snapshot, [spent]))

    def apply(self, code: str, passed: Mask) -> None:
        self.allowed = self.allowed & passed
        self._left_after.append((code, self.allowed))

    def reasons(self, rows: Ints) -> list[str]:
        """For requests that got nothing: the rule that took their last action."""
        # The draws are the last rule, and the only one that need not have been applied to every action.
        reasons = np.full(len(rows), "min_propensity" if self._snapshot.names else "no_actions", object)
        for code, left in reversed(self._left_after if self._snapshot.names else ()):
            reasons[~left[rows].any(axis=1)] = "no_candidates" if code == "not_candidate" else code
        found: list[str] = reasons.tolist()
        return found

    def excluded(self, row: int) -> dict[str, str]:
        """For each action that this request could not get, the first rule that excluded it."""
        snapshot = self._snapshot
        excluded = dict.fromkeys(snapshot.paused, "paused")
        for name in self._requests[row].candidates or ():
            if name not in snapshot.columns:
                excluded[name] = _absence(snapshot, name)
        before = np.ones(len(snapshot.names), np.bool_)
        for code, left in self._left_after:
            columns = (before & ~left[row]).nonzero()[0].tolist()
            excluded.update(zip(map(snapshot.names.__getitem__, columns), repeat(code)))
            before = left[row]
        return excluded


def cells(snapshot: Snapshot, names_by_row: Sequence[Collection[str]]) -> tuple[Ints, Ints]:
    """The row and column of each name, in order; the column is -1 unless the action is active here."""
    rows = np.repeat(np.arange(len(names_by_row)), list(map(len, names_by_row)))
    columns, last, found = bytearray(), None, b""
    for names in map(list, names_by_row):
        if names != last:  # a caller mostly names the same actions in the same order
            last, found = names, array("q", map(snapshot.columns.get, names, repeat(-1))).tobytes()
        columns += found
    return rows, np.frombuffer(columns, np.int64)


def _times_ms(requests: Sequence[CheckedRequest]) -> Ints:
    return np.array([request.time for request in requests], np.int64)[:, None]


def _named(snapshot: Snapshot, names_by_row: Sequence[Collection[str]]) -> Mask:
    named = np.zeros((len(names_by_row), len(snapshot.names) + 1), np.bool_)
    named[cells(snapshot, names_by_row)] = True
    return named[:, :-1]


def _in_audience(snapshot: Snapshot, customer_ids: Sequence[str]) -> Mask:
    """Multiply-shift hashing: the product of two random odd words, as a fraction, is the pair's hash."""
    products = (hashes(customer_ids, _AUDIENCE_SEED)[:, :1] | _ODD) * (snapshot.hashes | _ODD)
    everyone = snapshot.reach >= 1.0
    last = (np.where(everyone, 0.0, snapshot.reach) * 2.0**64).astype(np.uint64)
    last[everyone] = np.iinfo(np.uint64).max
    inside: Mask = products <= last
    return inside


def _absence(snapshot: Snapshot, name: str) -> str:
    if (slot := snapshot.catalogue.slots.get(name)) is None:
        return "unknown_action"
    [action] = snapshot.catalogue.in_force([slot])
    return action.status if action.channel == snapshot.channel else "other_channel"
