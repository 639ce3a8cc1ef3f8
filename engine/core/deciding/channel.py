"""Decides for one channel, until its beliefs change."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from engine.core.arrays import Mask
from engine.core.deciding.arbitration import Arbitration
from engine.core.deciding.rules import Screening, channel_rules
from engine.core.deciding.snapshot import Snapshot
from engine.core.learning.policies import UNIFORM, Policy
from engine.core.messages import CheckedRequest, Decision, Group, Offer

_CHUNK_CELLS = 1 << 20
"""Requests x actions in one step, which bounds memory whatever the batch."""
_CHUNK_ROWS = 4_096
_AHEAD, _AHEAD_OF_SOME = 512, 64
"""Offers drawn for later calls, among all actions and among some: enough to spread numpy's fixed cost, too few to
cause a pause."""
_POOLS = 1_024

DrawKind = Literal["shared", "own", "personal"]
"""A request's draws are `shared` if nothing but its allowed actions sets them apart from those of other requests."""


@dataclass(slots=True)
class Pool:
    """Offers that were drawn ahead for requests with shared draws. Each is used once."""

    ready: list[list[Offer]] = field(default_factory=list)
    drawn: int = 0


class ChannelDecider:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._rules = snapshot, channel_rules(snapshot)
        self.allows_all = bool(snapshot.names) and not self._rules
        self.chunk_rows = min(_CHUNK_ROWS, 1 + _CHUNK_CELLS // (1 + len(snapshot.names)))
        self._pools = defaultdict[tuple[Group, int, bytes | None], Pool](Pool)

    def fill(
        self,
        requests: list[CheckedRequest],
        decisions: list[Decision],
        spent: Collection[str],
        suppressed: Mask | None,
        kind: DrawKind,
    ) -> None:
        """Complete the decisions of requests that agree in their group, in `explain`, and in their kind of draws."""
        snapshot, group, explain = self.snapshot, decisions[0].group, bool(requests[0].explain)
        screening = Screening(snapshot, self._rules, requests, spent, suppressed)
        if (
            len(requests) == 1
            and kind == "shared"
            and any(allowed := np.packbits(screening.allowed).tobytes())
        ):
            decisions[0].actions = self.drawn_ahead(group, requests[0].limit or 1, allowed, 1)
            return
        if snapshot.names:
            predictors = [decision.attributes or {} for decision in decisions] if kind == "personal" else ()
            arbitration = Arbitration(snapshot, requests, screening, predictors)
            winners = arbitration.winners(policy := self._policy(group), explain=explain)
            if group == "baseline":
                for row, column in zip(winners.rows.tolist(), winners.columns.tolist(), strict=True):
                    decisions[row].shadow = decisions[row].shadow or snapshot.names[column]
                binding = {code: rule for code, rule in self._rules.items() if code != "reach_cap"}
                screening = Screening(snapshot, binding, requests, spent, suppressed)
                winners = arbitration.baselines(screening.allowed)
            offers = arbitration.offers(winners, None if group == "baseline" else policy)
            if explain:
                arbitration.explain(winners, offers)
            for row, offer in zip(winners.rows.tolist(), offers, strict=True):
                decisions[row].actions.append(offer)
        if empty := [row for row, decision in enumerate(decisions) if not decision.actions]:
            reasons = (
                ["no_baseline"] * len(empty) if group == "baseline" else screening.reasons(np.array(empty))
            )
            for row, reason in zip(empty, reasons, strict=True):
                decisions[row].reason, decisions[row].attributes = reason, None
        if explain:
            for row, decision in enumerate(decisions):
                decision.excluded = screening.excluded(row)
                if names := [name for name, code in decision.excluded.items() if code == "ineligible"]:
                    decision.failed = snapshot.failures(requests[row].attributes or {}, names)

    def drawn_ahead(self, group: Group, limit: int, allowed: bytes | None, wanted: int) -> list[Offer]:
        """One request's offers, among all actions or those with a bit in `allowed`. `wanted` requests are at hand."""
        pool = self._pools[group, limit, allowed]
        if not pool.ready:
            self._refill(pool, group, limit, allowed, wanted)
        return pool.ready.pop()

    def _refill(self, pool: Pool, group: Group, limit: int, allowed: bytes | None, wanted: int) -> None:
        """Draw in step with the demand seen since the beliefs changed, so that little is wasted."""
        if len(self._pools) > _POOLS:
            self._pools.clear()
        each, policy = min(limit, len(self.snapshot.best_needed)), self._policy(group)
        fewest, most = sorted((wanted, (_AHEAD if allowed is None else _AHEAD_OF_SOME) // each))
        count = min(max(fewest, 4 * pool.drawn, 1), most, self.chunk_rows)
        requests = [CheckedRequest("", "", "", time=0, limit=limit)] * count
        screening = Screening(self.snapshot, {}, requests)
        if allowed is not None:
            bits = np.unpackbits(np.frombuffer(allowed, np.uint8), count=len(self.snapshot.names))
            screening.apply("ineligible", bits.view(np.bool_))
        arbitration = Arbitration(self.snapshot, requests, screening)
        offers = arbitration.offers(arbitration.winners(policy, explain=False), policy)
        pool.ready = np.fromiter(offers, object, len(offers)).reshape(count, -1).tolist()
        pool.drawn += count

    def _policy(self, group: Group) -> Policy:
        return UNIFORM if group == "control" else self.snapshot.policy
