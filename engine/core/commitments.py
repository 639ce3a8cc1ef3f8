"""Outbound decisions as commitments: repeats, budgets and contact limits, exact and in request order."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.core import commitments_records as records
from engine.core.arrays import Hashes, as_bytes, hashes
from engine.core.commitments_records import ChannelState, Commitment, Generations, Use, pack
from engine.core.decider import Decider
from engine.core.memory import KEY_BYTES, Memory, Writes
from engine.core.messages import Decision, Offer, Request
from engine.core.requests import oversized

_KEPT_CONTACT_BYTES = 8 * 1_000
"""A customer's latest contact times: as many as the largest contact limit needs."""
_SURELY_SMALL = 8
"""Without `explain`, the limits on messages keep a decision with this many offers under its own limit."""
_FIRST_RUN = 4_096


class Commitments:
    """Holds no state of its own. Store each call's writes in the memory before the next call."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def decide(
        self, decider: Decider, requests: Sequence[Request], now_ms: int
    ) -> tuple[list[Decision], Writes | None]:
        """One decision for each request, in order, and what the outbound ones leave to be remembered."""
        if not any(map(decider.is_outbound, {str(request.channel) for request in requests})):
            return decider.decide(requests, now_ms), None
        by_channel = defaultdict(list)
        for item, request in enumerate(requests):
            by_channel[str(request.channel)].append(item)
        decisions: list[Any] = [None] * len(requests)
        changes = _Changes()
        for channel, items in by_channel.items():
            own = [requests[item] for item in items]
            if decider.is_outbound(channel):
                decided = _Batch(self._memory, decider, own, now_ms).decide(changes)
            else:
                decided = decider.decide(own, now_ms)
            for item, decision in zip(items, decided, strict=True):
                decisions[item] = decision
        return decisions, changes.writes()


class _Batch:
    """One outbound channel's requests, and all that is remembered of them."""

    def __init__(self, memory: Memory, decider: Decider, requests: list[Request], now_ms: int) -> None:
        self._memory, self._decider, self._requests = memory, decider, requests
        self._catalogue, settings = decider.catalogue, decider.catalogue.settings
        channel = str(requests[0].channel)
        [self._state_key] = records.lasting_keys([channel], records.CHANNEL_SEED)
        [stored] = memory.get([self._state_key])
        state = records.unpack_channel(stored) if stored else ChannelState()
        self._expiry_ms = now_ms
        self._now_ms = now_ms = max(now_ms, state.now_ms)
        self._until_ms = now_ms + settings.repeat_memory_ms
        self._limit = settings.contact_limit_of(channel)

        customers = hashes([request.customer_id for request in requests], records.CUSTOMER_SEED)
        customers = customers ^ hashes([channel], records.CONTACT_SEED)
        asked = customers ^ hashes([request.request_id for request in requests], records.REQUEST_SEED)
        contact_span_ms = max(settings.repeat_memory_ms, self._limit.period_ms if self._limit else 0)
        self._asked = Generations.of(asked, state.commitments, now_ms, settings.repeat_memory_ms)
        self._customers = Generations.of(customers, state.contacts, now_ms, contact_span_ms)
        self._asked_keys, self._customer_keys = (
            as_bytes(self._asked.hashes()),
            as_bytes(self._customers.hashes()),
        )

        self._remembered: dict[bytes, bytes] = {}
        self._new: dict[bytes, bytes] = {}
        self._contacts: dict[bytes, bytes] = {}
        self._older_contacts: dict[bytes, bytes] = {}
        self._new_contacts: dict[bytes, bytes] = {}
        self._recall()

        actions = map(self._catalogue.actions.__getitem__, self._catalogue.channels[channel].slots)
        budgets = {str(a.action_id): a.budget for a in actions if a.budget and a.status == "active"}
        uses = self._uses(list(budgets))
        self._left = {name: uses[name][1].left(budget, now_ms) for name, budget in budgets.items()}
        self._spent = {name for name, left in self._left.items() if left <= 0}
        self._offered: list[str] = []

    def decide(self, changes: "_Changes") -> list[Decision]:
        decisions: list[Decision] = []
        run = _FIRST_RUN
        while (start := len(decisions)) < len(self._requests):
            self._decide_run(range(start, min(start + run, len(self._requests))), decisions)
            # A run ends early when a budget does, and its other drafts are wasted: keep that in proportion.
            run = min(2 * (len(decisions) - start), _FIRST_RUN)
        if self._new:
            self._record(changes)
        return decisions

    def _decide_run(self, items: range, decisions: list[Decision]) -> None:
        """Draft these requests together, and commit the drafts one by one until a budget runs out.

        Later drafts are all dropped. Keeping those that chose another action would favour the strong ones.
        """
        remembered, new, spent = self._remembered, self._new, len(self._spent)
        fresh = [item for item in items if self._asked_keys[item] not in remembered]
        drafted = self._decider.decide([self._requests[item] for item in fresh], self._expiry_ms, self._spent)
        drafts = dict(zip(fresh, drafted, strict=True))
        for item in items:
            key = self._asked_keys[item]
            if key in remembered:
                decisions.append(self._repeat(self._requests[item], remembered[key]))
                continue
            decision = drafts[item]
            customer = self._customer_keys[item]
            if self._limit and decision.reason != "expired" and self._at_limit(customer, *self._limit):
                self._withhold(decision)
            if decision.excluded or len(decision.actions) > _SURELY_SMALL:
                decision = oversized(decision) or decision
            decisions.append(decision)
            if decision.reason not in ("expired", "too_large"):
                remembered[key] = new[key] = self._commit(decision, customer)
                if len(self._spent) > spent:
                    return

    def _commit(self, decision: Decision, customer: bytes) -> bytes:
        """Charge the decision's budgets and contact, and return its record."""
        offers = []
        for offer in decision.actions:
            name = offer.action_id
            slot = self._catalogue.slots[name]
            offers.append((slot, offer.propensity, offer.sampled_propensity, offer.priority, offer.score))
            self._offered.append(name)
            if name in self._left:
                self._left[name] -= 1
                if not self._left[name]:
                    self._spent.add(name)
        if offers:
            times = self._contacts.get(customer, b"") + self._now_ms.to_bytes(8, "little")
            self._contacts[customer] = self._new_contacts[customer] = times[-_KEPT_CONTACT_BYTES:]
        control = decision.group == "control"
        return pack(Commitment(self._until_ms, control, offers, decision.reason, decision.excluded))

    def _at_limit(self, customer: bytes, most: int, period_ms: int) -> bool:
        packed = self._older_contacts.get(customer, b"") + self._contacts.get(customer, b"")
        if len(packed) < 8 * most or not most:
            return not most
        return sorted(array("q", packed))[-most] > self._now_ms - period_ms

    def _withhold(self, decision: Decision) -> None:
        decision.actions, decision.reason = [], "contact_limit"
        if decision.excluded is not None:
            slots = self._catalogue.channels[decision.channel].slots
            for action in map(self._catalogue.actions.__getitem__, slots):
                if action.status == "active":
                    decision.excluded.setdefault(str(action.action_id), "contact_limit")

    def _repeat(self, request: Any, record: bytes) -> Decision:
        first, actions = records.unpack_commitment(record), self._catalogue.actions
        offers = [
            Offer(str(actions[slot].action_id), propensity, sampled, priority, score, actions[slot].metadata)
            for slot, propensity, sampled, priority, score in first.offers
        ]
        return Decision(
            request.request_id,
            request.customer_id,
            request.channel,
            request.time,
            "control" if first.control else "model",
            True,
            offers,
            first.reason,
            None,
            (first.excluded or {}) if request.explain else None,
            request.metadata,
        )

    def _recall(self) -> None:
        count, asked = len(self._requests), self._asked.stored_keys()
        found = _get_sorted(self._memory, asked + self._customers.stored_keys())
        for place, value in found:
            if place < len(asked):
                if records.unpack_commitment(value).until_ms > self._now_ms:
                    self._remembered[self._asked_keys[place % count]] = value
        by_generation: dict[int, dict[bytes, bytes]] = defaultdict(dict, {0: self._contacts})
        for place, value in found:
            if place >= len(asked):
                generation, item = divmod(place - len(asked), count)
                by_generation[self._customers.stored + generation][self._customer_keys[item]] = value
        del by_generation[0]
        for older in by_generation.values():
            for customer, times in older.items():
                self._older_contacts[customer] = self._older_contacts.get(customer, b"") + times

    def _uses(self, names: list[str]) -> dict[str, tuple[bytes, Use]]:
        keys = records.lasting_keys(names, records.USE_SEED)
        uses = (
            [records.unpack_use(value) if value else Use() for value in self._memory.get(keys)]
            if keys
            else []
        )
        return dict(zip(names, zip(keys, uses, strict=True), strict=True))

    def _record(self, changes: "_Changes") -> None:
        changes.add(self._new, self._asked.forget_ms[0])
        changes.add(self._new_contacts, self._customers.forget_ms[0])
        offered = Counter(self._offered)
        state = ChannelState(self._now_ms, self._asked.forget_ms, self._customers.forget_ms)
        lasting = {self._state_key: pack(state)}
        for name, (key, use) in self._uses(list(offered)).items():
            budget = self._catalogue.actions[self._catalogue.slots[name]].budget
            lasting[key] = pack(use.after(offered[name], budget, self._now_ms))
        changes.add(lasting, None)


class _Changes:
    """Gathers a call's writes. A key that is to be forgotten is listed, with the same time, at every write."""

    def __init__(self) -> None:
        self._keys: list[bytes] = []
        self._values: list[bytes] = []
        self._forget_ms: list[int] = []

    def add(self, values: dict[bytes, bytes], forget_ms: int | None) -> None:
        self._keys += values
        self._values += values.values()
        self._forget_ms += [-1 if forget_ms is None else forget_ms] * len(values)

    def writes(self) -> Writes | None:
        if not self._keys:
            return None
        keys, order = _sorted(self._keys)
        forget_ms = np.array(self._forget_ms, np.int64)[order]
        values = list(map(self._values.__getitem__, order.tolist()))
        return Writes(as_bytes(keys), values, keys[forget_ms >= 0], forget_ms[forget_ms >= 0])


def _get_sorted(memory: Memory, keys: list[bytes]) -> list[tuple[int, bytes]]:
    """The values that exist, each with its key's place."""
    if not keys:
        return []
    ordered, order = _sorted(keys)
    return [
        (p, value) for p, value in zip(order.tolist(), memory.get(as_bytes(ordered)), strict=True) if value
    ]


def _sorted(keys: list[bytes]) -> tuple[Hashes, Any]:
    """The keys in the order of their first eight bytes, which is what makes RocksDB quick, and that order."""
    words = np.frombuffer(b"".join(keys), "<u8").reshape(-1, KEY_BYTES // 8)
    order = np.argsort(words[:, 0].byteswap())
    return words.take(order, axis=0), order
