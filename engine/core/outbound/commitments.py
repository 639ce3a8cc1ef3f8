"""Outbound decisions as commitments: repeats, budgets and contact limits, exact and in request order."""

from collections import Counter
from collections.abc import Collection, Sequence
from operator import attrgetter

from engine.core.deciding.decider import Decider
from engine.core.deciding.portions import by_route, picked
from engine.core.messages import CheckedAction, CheckedRequest, Decision, Offer
from engine.core.messages.requests import oversized
from engine.core.outbound import records
from engine.core.outbound.records import ChannelState, Commitment, Contacts, Generations, Use, pack
from engine.core.store import NO_WRITES, Changes, Store, Writes

_SURELY_SMALL = 8
"""Without `explain`, the limits on messages keep a decision with this many offers under its own limit."""
_CHANNEL = attrgetter("channel")
_FIRST_RUN = 4_096
_UNEXPLAINED = "what was excluded is not known: the first request did not ask to `explain`"


def decide(
    store: Store, decider: Decider, requests: list[CheckedRequest], now_ms: int
) -> tuple[list[Decision], Writes]:
    """One decision for each request, in order, and what the outbound ones leave to be stored before the next call."""
    outbound = decider.catalogue.outbound_channels
    if outbound.isdisjoint(map(_CHANNEL, requests)):
        return decider.decide(requests, now_ms), NO_WRITES
    changes, decisions = Changes(), dict[int, Decision]()
    for channel, items in by_route(requests, lambda name: name if name in outbound else None).items():
        own = picked(requests, items)
        decided = (
            _ChannelRequests(store, decider, own, now_ms).decide(changes)
            if channel
            else decider.decide(own, now_ms)
        )
        if own is requests:
            return decided, changes.writes()
        decisions.update(zip(items, decided, strict=True))
    return [decisions[item] for item in range(len(requests))], changes.writes()


def restore(
    store: Store, decider: Decider, requests: list[CheckedRequest], decisions: list[Decision], now_ms: int
) -> Writes:
    """Charge and remember new outbound decisions that have been given already, whatever the limits say."""
    changes = Changes()
    for items in by_route(requests, str).values():
        _ChannelRequests(store, decider, picked(requests, items), now_ms).restore(
            picked(decisions, items), changes
        )
    return changes.writes()


class _ChannelRequests:
    """One outbound channel's requests, and all that is remembered of them."""

    def __init__(
        self, store: Store, decider: Decider, requests: Sequence[CheckedRequest], now_ms: int
    ) -> None:
        self._store, self._decider, self._requests = store, decider, requests
        self._catalogue, settings = decider.catalogue, decider.catalogue.settings
        name = requests[0].channel
        self._channel = channel = self._catalogue.channels[name]
        self._state_key = records.channel_key(name)
        [stored] = store.get([self._state_key])
        state = records.unpack_channel(stored) if stored else ChannelState()
        self._expiry_ms = now_ms
        self._now_ms = now_ms = max(now_ms, state.now_ms)

        span_ms = settings.repeat_memory_ms
        self._until_ms = now_ms + span_ms
        request_ids, customer_ids = records.ids_of(channel.number, requests)
        self._asked = Generations(request_ids, state.commitments, now_ms, span_ms)
        self._remembered = {
            key: value
            for found in self._asked.recall(store).values()
            for key, value in found.items()
            if records.unpack_commitment(value).until_ms > now_ms
        }
        self._new: dict[bytes, bytes] = {}

        self._limit = settings.contact_limit_of(name)
        span_ms = max(span_ms, self._limit.period_ms if self._limit else 0)
        self._customers = Generations(customer_ids, state.contacts, now_ms, span_ms)
        self._contacts = Contacts(self._customers, store, now_ms)

        budgets = {action.action_id: action.budget for action in self._active() if action.budget}
        self._left = {name: use.left(budgets[name], now_ms) for name, use in self._uses(budgets).items()}
        self._spent = {action_id for action_id, left in self._left.items() if left <= 0}
        self._offered: list[str] = []

    def decide(self, changes: Changes) -> list[Decision]:
        decisions: list[Decision] = []
        run = _FIRST_RUN
        while (start := len(decisions)) < len(self._requests):
            self._decide_run(range(start, min(start + run, len(self._requests))), decisions)
            # A run ends early when a budget does, and its other drafts are wasted: keep that in proportion.
            run = min(2 * (len(decisions) - start), _FIRST_RUN)
        if self._new:
            self._record(changes)
        return decisions

    def restore(self, decisions: Sequence[Decision], changes: Changes) -> None:
        for key, customer, decision in zip(self._asked.keys, self._customers.keys, decisions, strict=True):
            self._commit(key, customer, decision)
        self._record(changes)

    def _decide_run(self, items: range, decisions: list[Decision]) -> None:
        """Draft these requests together, and commit the drafts one by one until a budget runs out.

        Later drafts are all dropped. Keeping those that chose another action would favour the strong ones.
        """
        keys, remembered = self._asked.keys, self._remembered
        limit, contacted = self._limit, self._contacts.added
        fresh = [item for item in items if keys[item] not in remembered]
        drafted = self._decider.decide([self._requests[item] for item in fresh], self._expiry_ms, self._spent)
        drafts, customers = dict(zip(fresh, drafted, strict=True)), self._customers.keys
        for item in items:
            key, customer = keys[item], customers[item]
            if key in remembered:
                decisions.append(self._repeat(self._requests[item], remembered[key]))
                continue
            decision = drafts[item]
            limited = limit and (customer in contacted or not limit.max) and decision.reason != "expired"
            if limit and limited and self._contacts.at_limit(customer, limit):
                self._withhold(decision)
            if decision.excluded or len(decision.actions) > _SURELY_SMALL:
                decision = oversized(decision) or decision
            decisions.append(decision)
            if self._commit(key, customer, decision):
                return

    def _commit(self, key: bytes, customer: bytes, decision: Decision) -> bool:
        """Charge and remember a decision. Says whether that used up a budget."""
        if decision.reason in ("expired", "too_large"):
            return False
        offers, ran_out = [], False
        for offer in decision.actions:
            name = offer.action_id
            figures = offer.propensity, offer.sampled_propensity, offer.priority, offer.score
            offers.append((self._catalogue.slots[name], *figures))
            self._offered.append(name)
            ran_out |= name in self._left and self._charge(name)
        if offers:
            self._contacts.added[customer] = self._contacts.added.get(customer, 0) + 1
        control, probability = (
            decision.group == "control",
            decision.actions[0].probability if offers else None,
        )
        self._new[key] = pack(
            Commitment(self._until_ms, control, offers, decision.reason, decision.excluded, probability)
        )
        if self._until_ms > self._now_ms:
            self._remembered[key] = self._new[key]
        return ran_out

    def _charge(self, name: str) -> bool:
        """Use one unit of an action's budget, and say whether it was the last."""
        self._left[name] -= 1
        if not self._left[name]:
            self._spent.add(name)
        return not self._left[name]

    def _withhold(self, decision: Decision) -> None:
        decision.actions, decision.reason, decision.attributes = [], "contact_limit", None
        if decision.excluded is not None:
            for action in self._active():
                decision.excluded.setdefault(action.action_id, "contact_limit")

    def _active(self) -> list[CheckedAction]:
        actions = map(self._catalogue.actions.__getitem__, self._channel.slots)
        return [action for action in actions if action.status == "active"]

    def _repeat(self, request: CheckedRequest, record: bytes) -> Decision:
        first, actions = records.unpack_commitment(record), self._catalogue.actions
        offers = [
            Offer(actions[slot].action_id, propensity, sampled, priority, score, actions[slot].metadata)
            for slot, propensity, sampled, priority, score in first.offers
        ]
        if offers:
            offers[0].probability = first.probability
        return Decision(
            request.request_id,
            request.customer_id,
            request.channel,
            request.time,
            "control" if first.control else "model",
            True,
            offers,
            first.reason,
            _UNEXPLAINED if request.explain and first.excluded is None else None,
            first.excluded if request.explain else None,
            request.metadata,
            self._catalogue.predictors.of(request.attributes) if offers else None,
        )

    def _uses(self, names: Collection[str]) -> dict[str, Use]:
        values = self._store.get(records.use_keys(names)) if names else []
        return {
            name: records.unpack_use(value) if value else Use()
            for name, value in zip(names, values, strict=True)
        }

    def _record(self, changes: Changes) -> None:
        changes.add(self._new, self._asked.forget_ms)
        changes.add(self._contacts.changed(), self._customers.forget_ms)
        state = ChannelState(self._now_ms, self._asked.alive_ms, self._customers.alive_ms)
        lasting = {self._state_key: pack(state)}
        offered = Counter(self._offered)
        for key, (name, use) in zip(records.use_keys(offered), self._uses(offered).items(), strict=True):
            budget = self._catalogue.actions[self._catalogue.slots[name]].budget
            lasting[key] = pack(use.after(offered[name], budget, self._now_ms))
        changes.add(lasting)
