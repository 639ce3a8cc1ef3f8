"""Decides for one channel, until its beliefs change."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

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
_AHEAD = 512
"""Offers drawn for later calls: enough to spread numpy's fixed cost, too few to cause a pause."""
_AUDIENCES, _AUDIENCE_AHEAD = 1_024, 64
"""An audience is the requests that the rules leave with the same actions. These bound the offers that wait for them."""


@dataclass(slots=True)
class DrawnAhead:
    """Offers for requests that no rule tells apart. Each is used once."""

    ready: list[list[Offer]] = field(default_factory=list)
    drawn: int = 0


class ChannelDecider:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._rules = snapshot, channel_rules(snapshot)
        self.same_for_all = bool(snapshot.names) and not (self._rules or snapshot.any_minimum)
        self.chunk_rows = min(_CHUNK_ROWS, 1 + _CHUNK_CELLS // (1 + len(snapshot.names)))
        self.drawn_ahead = {
            group: defaultdict[int | None, DrawnAhead](DrawnAhead) for group in ("model", "control")
        }
        """By group and `limit`."""
        self._by_audience = defaultdict[tuple[Group, int, bytes], DrawnAhead](DrawnAhead)

    def fill(
        self,
        requests: list[CheckedRequest],
        decisions: list[Decision],
        spent: Collection[str],
        suppressed: Mask | None,
        personal: bool,
    ) -> None:
        """Complete the decisions of requests that agree in their group, in `explain`, and in being `personal`."""
        snapshot, group, explain = self.snapshot, decisions[0].group, bool(requests[0].explain)
        screening = Screening(snapshot, self._rules, requests, spent, suppressed)
        if len(requests) == 1 and not personal and self._took_drawn(requests[0], decisions[0], screening):
            return
        if snapshot.names:
            predictors = [decision.attributes or {} for decision in decisions] if personal else ()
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

    def draw_ahead(
        self, ahead: DrawnAhead, limit: int, group: Group, wanted: int, allowed: Mask | None = None
    ) -> None:
        """Draw in step with the demand seen since the beliefs changed, so that little is wasted."""
        each, policy = min(limit, len(self.snapshot.best_needed)), self._policy(group)
        fewest, most = sorted((wanted, (_AHEAD if allowed is None else _AUDIENCE_AHEAD) // each))
        count = min(max(fewest, 4 * ahead.drawn, 1), most, self.chunk_rows)
        requests = [CheckedRequest("", "", "", time=0, limit=limit)] * count
        screening = Screening(self.snapshot, {}, requests)
        if allowed is not None:
            screening.apply("ineligible", allowed)
        arbitration = Arbitration(self.snapshot, requests, screening)
        offers = arbitration.offers(arbitration.winners(policy, explain=False), policy)
        ahead.ready = np.fromiter(offers, object, len(offers)).reshape(count, -1).tolist()
        ahead.drawn += count

    def _took_drawn(self, request: CheckedRequest, decision: Decision, screening: Screening) -> bool:
        """Give a lone request offers that were drawn ahead for its audience, if its draws are like everyone's."""
        if request.scores or request.explain or decision.group == "baseline" or self.snapshot.any_minimum:
            return False
        allowed, limit = screening.allowed, request.limit or 1
        if not any(audience := np.packbits(allowed).tobytes()):
            return False
        if len(self._by_audience) > _AUDIENCES:
            self._by_audience.clear()
        ahead = self._by_audience[decision.group, limit, audience]
        if not ahead.ready:
            self.draw_ahead(ahead, limit, decision.group, 1, allowed)
        decision.actions = ahead.ready.pop()
        return True

    def _policy(self, group: Group) -> Policy:
        return UNIFORM if group == "control" else self.snapshot.policy
