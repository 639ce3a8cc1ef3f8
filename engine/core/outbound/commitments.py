"""Outbound decisions as commitments: repeats, budgets and contact limits, exact and in request order."""

from operator import attrgetter

from engine.core.arrays import Rows
from engine.core.deciding.decider import Decider
from engine.core.deciding.portions import by_route, picked
from engine.core.messages import GROUPS, CheckedRequest, Decision, Offer
from engine.core.messages.requests import oversized
from engine.core.outbound import records
from engine.core.outbound.budgets import Budgets
from engine.core.outbound.contacts import NO_CONTACTS, Contacts
from engine.core.outbound.records import ALL_CHANNELS, ChannelState, Commitment, Generations, pack
from engine.core.store import NO_WRITES, Changes, Store, Writes

OPTED_OUT_SINCE = "the customer has opted out since the first decision"

_SURELY_SMALL = 8
"""Without `explain`, the limits on messages keep a decision with this many offers under its own limit."""
_CHANNEL = attrgetter("channel")
_FIRST_RUN = 4_096
_UNEXPLAINED = "what was excluded is not known: the first request did not ask to `explain`"


def decide(
    store: Store, decider: Decider, requests: list[CheckedRequest], now_ms: int, reports: Rows = NO_CONTACTS
) -> tuple[list[Decision], Writes]:
    """One decision for each request, in order, and what the outbound ones leave to be stored before the next call.

    The contacts in `reports` count before any of the requests.
    """
    outbound = decider.catalogue.outbound_channels
    if outbound.isdisjoint(map(_CHANNEL, requests)) and not len(reports):
        return decider.decide(requests, now_ms), NO_WRITES
    routes = by_route(requests, outbound.__contains__)
    memory = _Memory(store, decider, picked(requests, routes.get(True, ())), now_ms, reports)
    decisions = memory.decide()
    if inbound := routes.get(False):
        others = decider.decide(picked(requests, inbound), now_ms)
        by_item = dict(zip([*routes.get(True, ()), *inbound], decisions + others, strict=True))
        decisions = [by_item[item] for item in range(len(requests))]
    return decisions, memory.writes()


def restore(
    store: Store,
    decider: Decider,
    requests: list[CheckedRequest],
    decisions: list[Decision],
    now_ms: int,
    reports: Rows,
) -> Writes:
    """Charge and remember new outbound decisions that have been given already, whatever the limits say."""
    memory = _Memory(store, decider, requests, now_ms, reports)
    for item, decision in enumerate(decisions):
        memory.commit(item, decision)
    return memory.writes()


class _Memory:
    """Some outbound requests, and all that is remembered of them."""

    def __init__(
        self, store: Store, decider: Decider, requests: list[CheckedRequest], now_ms: int, reports: Rows
    ) -> None:
        self._decider, self._catalogue, self._requests = decider, decider.catalogue, requests
        self._items = by_route(requests, str)
        self._states = records.channel_states(store, [ALL_CHANNELS, *self._items])
        self._expiry_ms, self._any_reports = now_ms, bool(len(reports))
        self._now_ms = now_ms = max(now_ms, *(state.now_ms for state in self._states.values()))

        span_ms = self._catalogue.settings.repeat_memory_ms
        self._until_ms, self._keys = now_ms + span_ms, [b""] * len(requests)
        self._asked: dict[str, Generations] = {}
        self._remembered: dict[bytes, bytes] = {}
        for name, items in self._items.items():
            ids = records.request_ids(self._catalogue.channels[name].number, picked(requests, items))
            asked = self._asked[name] = Generations(ids, self._states[name].commitments, now_ms, span_ms)
            for item, key in zip(items, asked.keys, strict=True):
                self._keys[item] = key
            self._remembered |= {
                key: value
                for found in asked.recall(store).values()
                for key, value in found.items()
                if records.unpack_commitment(value).until_ms > now_ms
            }
        self._new = {name: dict[bytes, bytes]() for name in self._items}
        generations_ms = self._states[ALL_CHANNELS].contacts
        self._contacts = Contacts(store, self._catalogue, requests, reports, generations_ms, now_ms)
        self._budgets = Budgets(store, self._catalogue, self._items, now_ms)

    def decide(self) -> list[Decision]:
        decisions: list[Decision] = []
        run = _FIRST_RUN
        while (start := len(decisions)) < len(self._requests):
            self._decide_run(range(start, min(start + run, len(self._requests))), decisions)
            # A run ends early when a budget does, and its other drafts are wasted: keep that in proportion.
            run = min(2 * (len(decisions) - start), _FIRST_RUN)
        if self._decider.suppressions and (repeats := [d for d in decisions if d.repeat and d.actions]):
            self._filter(repeats)
        return decisions

    def commit(self, item: int, decision: Decision) -> bool:
        """Charge and remember a decision. Says whether that used up a budget."""
        if decision.reason in ("expired", "too_large"):
            return False
        offers, ran_out = [], False
        for offer in decision.actions:
            figures = offer.propensity, offer.sampled_propensity, offer.priority, offer.score
            offers.append((self._catalogue.slots[offer.action_id], *figures))
            ran_out |= self._budgets.charge(offer.action_id)
        if offers:
            self._contacts.add(item)
        commitment = Commitment(
            self._until_ms,
            decision.group,
            offers,
            decision.reason,
            decision.excluded,
            decision.actions[0].probability if offers else None,
            decision.catalogue_version,
            decision.failed,
            None if decision.excluded is None else [offer.because for offer in decision.actions],
            decision.shadow,
        )
        self._new[decision.channel][self._keys[item]] = packed = pack(commitment)
        if self._until_ms > self._now_ms:
            self._remembered[self._keys[item]] = packed
        return ran_out

    def writes(self) -> Writes:
        if not (self._any_reports or any(self._new.values())):
            return NO_WRITES
        changes = Changes()
        states = {ALL_CHANNELS: ChannelState(self._now_ms, [], self._contacts.generations.alive_ms)}
        for name, asked in self._asked.items():
            changes.add(self._new[name], asked.forget_ms)
            states[name] = ChannelState(self._now_ms, asked.alive_ms, self._states[name].contacts)
        changes.add({records.channel_key(name): pack(state) for name, state in states.items()})
        self._contacts.record(changes)
        self._budgets.record(changes)
        return changes.writes()

    def _decide_run(self, items: range, decisions: list[Decision]) -> None:
        """Draft these requests together, and commit the drafts one by one until a budget runs out.

        Later drafts are all dropped. Keeping those that chose another action would favour the strong ones.
        """
        keys, remembered, contacts = self._keys, self._remembered, self._contacts
        fresh = [item for item in items if keys[item] not in remembered]
        drafted = self._decider.decide(picked(self._requests, fresh), self._expiry_ms, self._budgets.spent)
        drafts = dict(zip(fresh, drafted, strict=True))
        for item in items:
            if keys[item] in remembered:
                decisions.append(self._repeat(self._requests[item], remembered[keys[item]]))
                continue
            decision = drafts[item]
            if (
                contacts.are_limited
                and decision.reason not in ("expired", "suppressed", "holdout", "no_baseline")
                and contacts.at_limit(item)
            ):
                self._withhold(decision)
            if decision.excluded or len(decision.actions) > _SURELY_SMALL:
                decision = oversized(decision) or decision
            decisions.append(decision)
            if self.commit(item, decision):
                return

    def _withhold(self, decision: Decision) -> None:
        decision.actions, decision.reason, decision.attributes = [], "contact_limit", None
        decision.shadow = None
        if decision.excluded is not None:
            for name in self._decider.snapshot(decision.channel).names:
                decision.excluded.setdefault(name, "contact_limit")

    def _filter(self, repeats: list[Decision]) -> None:
        """An opt-out, and nothing else, takes an offer out of a repeat."""
        offered = [(d.customer_id, self._catalogue.slots[o.action_id]) for d in repeats for o in d.actions]
        refused = iter(self._decider.suppressions.opted_out(self._catalogue, offered, self._expiry_ms))
        for decision in repeats:
            if gone := [offer.action_id for offer in decision.actions if next(refused)]:
                decision.actions = [offer for offer in decision.actions if offer.action_id not in gone]
                decision.detail = OPTED_OUT_SINCE
                if decision.excluded is not None:
                    decision.excluded |= dict.fromkeys(gone, "suppressed")
                if not decision.actions:
                    decision.reason, decision.attributes = "suppressed", None

    def _repeat(self, request: CheckedRequest, record: bytes) -> Decision:
        first, actions = records.unpack_commitment(record), self._catalogue.actions
        offers = [
            Offer(actions[slot].action_id, propensity, sampled, priority, score, actions[slot].metadata)
            for slot, propensity, sampled, priority, score in first.offers
        ]
        if offers:
            offers[0].probability = first.probability
        for offer, because in zip(offers, first.because or (), strict=False) if request.explain else ():
            offer.because = because
        return Decision(
            request_id=request.request_id,
            customer_id=request.customer_id,
            channel=request.channel,
            time=request.time,
            group=GROUPS[first.group] if isinstance(first.group, bool) else first.group,
            repeat=True,
            actions=offers,
            reason=first.reason,
            detail=_UNEXPLAINED if request.explain and first.excluded is None else None,
            excluded=first.excluded if request.explain else None,
            metadata=request.metadata,
            attributes=self._catalogue.predictors.of(request.attributes) if offers else None,
            catalogue_version=first.catalogue_version,
            failed=first.failed if request.explain else None,
            shadow=first.shadow,
        )
