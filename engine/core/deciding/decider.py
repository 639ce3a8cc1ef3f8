"""Answers requests from the catalogue, the beliefs and the reach caps. A decision leaves no state here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat

import numpy as np

from engine.core.arrays import Mask
from engine.core.catalogue import Catalogue
from engine.core.deciding.arbitration import Arbitration
from engine.core.deciding.rules import Screening, channel_rules, in_control
from engine.core.deciding.snapshot import Snapshot
from engine.core.learning.personal.model import Model
from engine.core.messages import GROUPS, Belief, CheckedRequest, Decision, Offer, ReachCap, limits
from engine.core.suppression import Suppressions

_CHUNK_CELLS = 1 << 20
"""Requests x actions in one step, which bounds memory whatever the batch."""
_CHUNK_ROWS = 4_096
_IGNORED_NAMES = 5
_AHEAD = 512
"""Offers drawn for later calls: enough to spread numpy's fixed cost, too few to cause a pause."""


class Decider:
    """Follows the catalogue as it changes. Requests must come from `read_requests`."""

    def __init__(
        self, catalogue: Catalogue, rng: np.random.Generator, suppressions: Suppressions | None = None
    ) -> None:
        self.catalogue, self._rng = catalogue, rng
        self.suppressions = Suppressions() if suppressions is None else suppressions
        self._beliefs: dict[str, Belief] = {}
        self._caps: dict[str, ReachCap] = {}
        self._models: dict[int, Model | None] = {}
        self._updated: set[str] = set()
        self.ignored: list[str] = []
        """Some attributes of a recent request, of which none was a predictor."""
        self._channels: dict[str, _Channel] = {}
        self._version = catalogue.version

    def update(self, beliefs: Iterable[Belief], caps: Iterable[ReachCap]) -> None:
        """Take newer beliefs and caps. Their actions need not have been put yet."""
        new_beliefs = {belief.action_id: belief for belief in beliefs}
        new_caps = {cap.action_id: cap for cap in caps}
        self._beliefs.update(new_beliefs)
        self._caps.update(new_caps)
        self._updated.update(new_beliefs, new_caps)

    def use(self, models: Mapping[int, Model | None]) -> None:
        """Swap in these channels' personal models, by channel number."""
        for name, channel in self._channels.items():
            number = self.catalogue.channels[name].number
            if number in models and models[number] is not self._models.get(number):
                channel.snapshot.use(models[number])
        self._models |= models

    def decide(
        self, requests: Sequence[CheckedRequest], now_ms: int, spent: Collection[str] = ()
    ) -> list[Decision]:
        """One decision for each request, in order. `spent` names the actions that are out of budget."""
        if self._updated or self._version != self.catalogue.version:
            self._refresh()
        channels, control_share = self._channels, self.catalogue.settings.control_share
        decisions: list[Decision] = []
        waiting: dict[tuple[_Channel, bool, bool | None, bool], list[int]] = defaultdict(list)
        predictors = self.catalogue.predictors or None
        suppressions, version = self.suppressions, self.catalogue.puts
        concerned = suppressions.may_concern([r.customer_id for r in requests]) if suppressions else None
        for request, may_be_suppressed in zip(requests, concerned or repeat(False), strict=False):
            attributes = None if predictors is None else predictors.of(request.attributes)
            control = control_share > 0 and in_control(request.customer_id, control_share)
            channel = channels.get(request.channel) or self._channel(request.channel)
            reason = detail = excluded = None
            offers: list[Offer]
            if channel is None or (request.expires_at is not None and request.expires_at < now_ms):
                offers, (reason, detail, excluded) = [], _turned_away(request, now_ms)
            elif (
                not (personal := attributes is not None and channel.snapshot.personal is not None)
                and channel.same_for_all
                and request.candidates is None
                and not (request.scores or request.explain or spent or may_be_suppressed)
            ):
                ahead = channel.drawn_ahead[control][request.limit]
                if not ahead.ready:
                    channel.draw_ahead(ahead, request.limit or 1, control, len(requests) - len(decisions))
                offers = ahead.ready.pop()
            else:
                offers = []
                waiting[channel, control, request.explain, personal].append(len(decisions))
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
                    attributes if reason is None else None,
                    version,
                )
            )
        for (channel, _, _, personal), items in waiting.items():
            for start in range(0, len(items), channel.chunk_rows):
                chunk = items[start : start + channel.chunk_rows]
                own, suppressed = [requests[i] for i in chunk], None
                if concerned and any(map(concerned.__getitem__, chunk)):
                    customers = [request.customer_id for request in own]
                    suppressed = suppressions.blocked(channel.snapshot.scopes, customers, now_ms)
                channel.fill(own, [decisions[i] for i in chunk], spent, suppressed, personal)
        if requests and (sent := requests[-1].attributes) and not attributes and decisions[-1].actions:
            self.ignored = [name[: limits.ID_LENGTH] for name in islice(sent, _IGNORED_NAMES)]
        return decisions

    def snapshot(self, channel: str) -> Snapshot:
        """Of a channel that the last call of `decide` decided for."""
        return self._channels[channel].snapshot

    def _refresh(self) -> None:
        if self._version != self.catalogue.version:
            self._version = self.catalogue.version
            self._channels = {
                name: kept for name, kept in self._channels.items() if not kept.snapshot.is_stale()
            }
        by_channel = defaultdict(list)
        for name in self._updated:
            if action := self.catalogue.get(name):
                by_channel[action.channel].append(name)
        self._updated.clear()
        for name in by_channel.keys() & self._channels.keys():
            snapshot = self._channels[name].snapshot
            if snapshot.learn(by_channel[name], self._beliefs, self._caps):
                self._channels[name] = _Channel(snapshot)

    def _channel(self, name: str) -> _Channel | None:
        if name not in self.catalogue.channels:
            return None
        snapshot = Snapshot(self.catalogue, name, self._rng)
        snapshot.learn(snapshot.names, self._beliefs, self._caps)
        snapshot.use(self._models.get(self.catalogue.channels[name].number))
        return self._channels.setdefault(name, _Channel(snapshot))


@dataclass(slots=True)
class _DrawnAhead:
    """Offers for requests that no rule tells apart. Each is used once."""

    ready: list[list[Offer]] = field(default_factory=list)
    drawn: int = 0


class _Channel:
    """Decides for one channel, until its beliefs change."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._rules = snapshot, channel_rules(snapshot)
        self.same_for_all = bool(snapshot.names) and not (self._rules or snapshot.any_minimum)
        self.chunk_rows = min(_CHUNK_ROWS, 1 + _CHUNK_CELLS // (1 + len(snapshot.names)))
        self.drawn_ahead = [defaultdict[int | None, _DrawnAhead](_DrawnAhead) for _ in GROUPS]
        """By group and `limit`."""

    def fill(
        self,
        requests: list[CheckedRequest],
        decisions: list[Decision],
        spent: Collection[str],
        suppressed: Mask | None,
        personal: bool,
    ) -> None:
        """Complete the decisions of requests that agree in their group, in `explain`, and in being `personal`."""
        control, explain = decisions[0].group == "control", bool(requests[0].explain)
        screening = Screening(self.snapshot, self._rules, requests, spent, suppressed)
        if self.snapshot.names:
            predictors = [decision.attributes or {} for decision in decisions] if personal else ()
            arbitration = Arbitration(self.snapshot, requests, screening, predictors)
            offers = arbitration.offers(winners := arbitration.winners(control=control, explain=explain))
            if explain:
                arbitration.explain(winners, offers)
            for row, offer in zip(winners.rows.tolist(), offers, strict=True):
                decisions[row].actions.append(offer)
        if empty := [row for row, decision in enumerate(decisions) if not decision.actions]:
            for row, reason in zip(empty, screening.reasons(np.array(empty)), strict=True):
                decisions[row].reason, decisions[row].attributes = reason, None
        if explain:
            for row, decision in enumerate(decisions):
                decision.excluded = screening.excluded(row)
                if names := [name for name, code in decision.excluded.items() if code == "ineligible"]:
                    decision.failed = self.snapshot.failures(requests[row].attributes or {}, names)

    def draw_ahead(self, ahead: _DrawnAhead, limit: int, control: bool, wanted: int) -> None:
        """Draw in step with the demand seen since the beliefs changed, so that little is wasted."""
        each = min(limit, len(self.snapshot.best_needed))
        fewest, most = sorted((wanted, _AHEAD // each))
        count = min(max(fewest, 4 * ahead.drawn, 1), most, self.chunk_rows)
        requests = [CheckedRequest("", "", "", time=0, limit=limit)] * count
        arbitration = Arbitration(self.snapshot, requests, Screening(self.snapshot, {}, requests))
        offers = arbitration.offers(arbitration.winners(control=control, explain=False))
        ahead.ready = np.fromiter(offers, object, len(offers)).reshape(-1, each).tolist()
        ahead.drawn += count


def _turned_away(request: CheckedRequest, now_ms: int) -> tuple[str, str, dict[str, str] | None]:
    """The `reason`, `detail` and `excluded` of a request that reaches no rule."""
    excluded: dict[str, str] | None = {} if request.explain else None
    if request.expires_at is not None and request.expires_at < now_ms:
        return "expired", f"it expired {now_ms - request.expires_at:,} ms before it was decided", excluded
    return "unknown_channel", f"no action has been put on channel {request.channel!r}", excluded
