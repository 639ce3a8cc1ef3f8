"""Answers requests from the catalogue, the beliefs and the reach caps. A decision leaves no state here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, repeat

import numpy as np

from engine.core.catalogue import Catalogue
from engine.core.deciding.channel import ChannelDecider, DrawKind
from engine.core.deciding.snapshot import Snapshot
from engine.core.learning.newcomers import guesses
from engine.core.learning.personal.model import Model
from engine.core.messages import Belief, CheckedRequest, Decision, Group, Offer, ReachCap, limits
from engine.core.suppression import Suppressions

_IGNORED_NAMES = 5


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
        self._channels: dict[str, ChannelDecider] = {}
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
        channels, shares = self._channels, self.catalogue.periods[-1]
        group_of = shares.group_of if shares else None
        decisions: list[Decision] = []
        waiting: dict[tuple[ChannelDecider, Group, bool | None, DrawKind], list[int]] = defaultdict(list)
        predictors = self.catalogue.predictors or None
        suppressions, version = self.suppressions, self.catalogue.puts
        concerned = suppressions.may_concern([r.customer_id for r in requests]) if suppressions else None
        for request, may_be_suppressed in zip(requests, concerned or repeat(False), strict=False):
            attributes = None if predictors is None else predictors.of(request.attributes)
            group = group_of(request.customer_id) if group_of else "model"
            channel = channels.get(request.channel) or self._channel(request.channel)
            reason = detail = excluded = None
            offers: list[Offer]
            if channel is None or (request.expires_at is not None and request.expires_at < now_ms):
                offers, (reason, detail, excluded) = [], _turned_away(request, now_ms)
            elif group == "holdout":
                offers, reason, excluded = [], "holdout", {} if request.explain else None
            else:
                kind: DrawKind = "shared"
                if attributes is not None and channel.snapshot.personal is not None:
                    kind = "personal"
                elif request.scores or request.explain or group == "baseline" or channel.snapshot.any_minimum:
                    kind = "own"
                if (
                    kind == "shared"
                    and channel.allows_all
                    and request.candidates is None
                    and not (spent or may_be_suppressed)
                ):
                    offers = channel.drawn_ahead(
                        group, request.limit or 1, None, len(requests) - len(decisions)
                    )
                else:
                    offers = []
                    waiting[channel, group, request.explain, kind].append(len(decisions))
            decisions.append(
                Decision(
                    request.request_id,
                    request.customer_id,
                    request.channel,
                    request.time,
                    group,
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
        for (channel, _, _, kind), items in waiting.items():
            for start in range(0, len(items), channel.chunk_rows):
                chunk = items[start : start + channel.chunk_rows]
                own, suppressed = [requests[i] for i in chunk], None
                if concerned and any(map(concerned.__getitem__, chunk)):
                    customers = [request.customer_id for request in own]
                    suppressed = suppressions.blocked(channel.snapshot.scopes, customers, now_ms)
                channel.fill(own, [decisions[i] for i in chunk], spent, suppressed, kind)
        if requests and (sent := requests[-1].attributes) and not attributes and decisions[-1].actions:
            self.ignored = [name[: limits.ID_LENGTH] for name in islice(sent, _IGNORED_NAMES)]
        return decisions

    def under(self, catalogue: Catalogue) -> Decider:
        """Another decider, with a draft of the catalogue, that knows what this one knows now."""
        other = Decider(catalogue, self._rng.spawn(1)[0], self.suppressions)
        other.update([*self._beliefs.values(), *guesses(catalogue, self._beliefs)], self._caps.values())
        other.use(self._models)
        return other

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
                self._channels[name] = ChannelDecider(snapshot)

    def _channel(self, name: str) -> ChannelDecider | None:
        if name not in self.catalogue.channels:
            return None
        snapshot = Snapshot(self.catalogue, name, self._rng)
        snapshot.learn(snapshot.names, self._beliefs, self._caps)
        snapshot.use(self._models.get(self.catalogue.channels[name].number))
        return self._channels.setdefault(name, ChannelDecider(snapshot))


def _turned_away(request: CheckedRequest, now_ms: int) -> tuple[str, str, dict[str, str] | None]:
    """The `reason`, `detail` and `excluded` of a request that reaches no rule."""
    excluded: dict[str, str] | None = {} if request.explain else None
    if request.expires_at is not None and request.expires_at < now_ms:
        return "expired", f"it expired {now_ms - request.expires_at:,} ms before it was decided", excluded
    return "unknown_channel", f"no action has been put on channel {request.channel!r}", excluded
