"""Answers requests from the catalogue, the beliefs and the reach caps. A decision leaves no state here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from engine.core.arbitration import Arbitration
from engine.core.catalogue import Catalogue
from engine.core.messages import Belief, Decision, Offer, ReachCap, Request
from engine.core.rules import Screening, in_control
from engine.core.snapshot import Snapshot, Stock

_CHUNK_CELLS = 1 << 20
"""Requests x actions in one step, which bounds memory whatever the batch."""
_CHUNK_ROWS = 4_096
_STOCK_AHEAD = 512
"""Offers drawn for later calls: enough to spread numpy's fixed cost, too few to cause a pause."""


class Decider:
    """Follows the catalogue as it changes. Requests must come from `read_requests`."""

    def __init__(self, catalogue: Catalogue, rng: np.random.Generator) -> None:
        self.catalogue = catalogue
        self._rng = rng
        self._beliefs: dict[str, Belief] = {}
        self._caps: dict[str, ReachCap] = {}
        self._updated: set[str] = set()
        self._snapshots: dict[str, Snapshot] = {}
        self._version = catalogue.version

    def update(self, beliefs: Iterable[Belief], caps: Iterable[ReachCap]) -> None:
        """Take newer beliefs and caps. Their actions need not have been put yet."""
        new_beliefs = {belief.action_id: belief for belief in beliefs}
        new_caps = {cap.action_id: cap for cap in caps}
        self._beliefs.update(new_beliefs)
        self._caps.update(new_caps)
        self._updated.update(new_beliefs, new_caps)

    def is_outbound(self, channel: str) -> bool:
        known = self.catalogue.channels.get(channel)
        return known is not None and known.direction == "outbound"

    def decide(self, requests: Sequence[Request], now_ms: int, spent: Collection[str] = ()) -> list[Decision]:
        """One decision for each request, in order. `spent` names the actions that are out of budget."""
        if self._updated or self._version != self.catalogue.version:
            self._refresh()
        snapshots, control_share = self._snapshots, self.catalogue.settings.control_share
        decisions: list[Decision] = []
        waiting: dict[tuple[Snapshot, bool, bool | None], list[int]] = defaultdict(list)
        request: Any
        for request in requests:
            control = control_share > 0 and in_control(request.customer_id, control_share)
            snapshot = snapshots.get(request.channel) or self._snapshot(request.channel)
            reason = detail = excluded = None
            offers: list[Offer]
            if snapshot is None or (request.expires_at is not None and request.expires_at < now_ms):
                offers, (reason, detail, excluded) = [], _turned_away(request, now_ms)
            elif (
                snapshot.same_for_all
                and request.candidates is None
                and not (request.scores or request.explain or spent)
            ):
                stock = snapshot.stocks[control][request.limit]
                if not stock.ready:
                    _restock(snapshot, stock, request.limit or 1, control, len(requests) - len(decisions))
                offers = stock.ready.pop()
            else:
                offers = []
                waiting[snapshot, control, request.explain].append(len(decisions))
            decisions.append(
                Decision(
                    request.request_id,
                    request.customer_id,
                    request.channel,
                    request.time,
                    "control" if control else "model",
                    False,
                    offers,
                    reason,
                    detail,
                    excluded,
                    request.metadata,
                )
            )
        for (snapshot, _, _), items in waiting.items():
            step = _chunk_rows(snapshot)
            for start in range(0, len(items), step):
                chunk = items[start : start + step]
                _fill(snapshot, [requests[i] for i in chunk], [decisions[i] for i in chunk], spent)
        return decisions

    def _refresh(self) -> None:
        if self._version != self.catalogue.version:
            self._version = self.catalogue.version
            self._snapshots = {name: kept for name, kept in self._snapshots.items() if not kept.is_stale()}
        by_channel = defaultdict(list)
        for name in self._updated:
            if action := self.catalogue.get(name):
                by_channel[str(action.channel)].append(name)
        self._updated.clear()
        for channel in by_channel.keys() & self._snapshots.keys():
            self._snapshots[channel].learn(by_channel[channel], self._beliefs, self._caps)

    def _snapshot(self, channel: str) -> Snapshot | None:
        if channel not in self.catalogue.channels:
            return None
        snapshot = self._snapshots[channel] = Snapshot(self.catalogue, channel, self._rng)
        snapshot.learn(snapshot.names, self._beliefs, self._caps)
        return snapshot


def _fill(
    snapshot: Snapshot, requests: list[Request], decisions: list[Decision], spent: Collection[str]
) -> None:
    """Complete the decisions of requests that share their group and their wish for an explanation."""
    control, explain = decisions[0].group == "control", bool(requests[0].explain)
    screening = Screening(snapshot, requests, spent)
    empty = np.ones(len(requests), np.bool_)
    if snapshot.names:
        arbitration = Arbitration(snapshot, requests, screening)
        winners = arbitration.winners(control=control, explain=explain)
        for row, offer in zip(winners.rows.tolist(), arbitration.offers(winners), strict=True):
            decisions[row].actions.append(offer)
        empty[winners.rows] = False
    if len(rows := empty.nonzero()[0]):
        for row, reason in zip(rows.tolist(), screening.reasons(rows), strict=True):
            decisions[row].reason = reason
    if explain:
        for row, decision in enumerate(decisions):
            decision.excluded = screening.excluded(row)


def _restock(snapshot: Snapshot, stock: Stock, limit: int, control: bool, wanted: int) -> None:
    """Draw ahead in step with the demand seen since the beliefs changed, so that little is wasted."""
    each = min(limit, len(snapshot.names))
    count = min(max(min(wanted, _STOCK_AHEAD // each), 4 * stock.drawn), max(wanted, _STOCK_AHEAD // each))
    requests = [Request("", "", "", limit=limit)] * min(max(count, 1), _chunk_rows(snapshot))
    arbitration = Arbitration(snapshot, requests, Screening(snapshot, requests, ()))
    offers = arbitration.offers(arbitration.winners(control=control, explain=False))
    stock.ready = np.fromiter(offers, object, len(offers)).reshape(-1, each).tolist()
    stock.drawn += len(requests)


def _chunk_rows(snapshot: Snapshot) -> int:
    return min(_CHUNK_ROWS, 1 + _CHUNK_CELLS // (1 + len(snapshot.names)))


def _turned_away(request: Any, now_ms: int) -> tuple[str, str, dict[str, str] | None]:
    """The `reason`, `detail` and `excluded` of a request that reaches no rule."""
    excluded: dict[str, str] | None = {} if request.explain else None
    if request.expires_at is not None and request.expires_at < now_ms:
        return "expired", f"it expired {now_ms - request.expires_at:,} ms before it was decided", excluded
    return "unknown_channel", f"no action has been put on channel {request.channel!r}", excluded
