"""What the ledger is told of decisions: a row for each offer.

A *plain* decision is left out. It has one offer, no score and no predictors, and was made while there were no groups,
so joining it would tell an impression nothing. While there are groups, an empty decision has a row too,
to count its customer.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.core.arrays import filled, hashes
from engine.core.catalogue import Catalogue
from engine.core.counting import distinct
from engine.core.counting.events import (
    BLANK_ROW,
    GROUP_CODES,
    ID_SEED,
    NO_GROUP,
    NO_NUMBER,
    NO_OFFER,
    NO_PERIOD,
    NO_PREDICTORS,
    NO_SHADOW,
    OFFER,
    ROW,
    SHADOW_AGREES,
    SHADOW_DIFFERS,
    Events,
    fingerprinted,
    identify,
    stamp,
)
from engine.core.messages import Decision

_FIELDS = ["kind", "time_ms", "arrival_ms", "period"]
_FIELDS += ["group", "shadow", "predictors", "position", "slot", "score", "probability"]
_PACKED = np.dtype([(name, ROW[name]) for name in _FIELDS], align=True)
_pack = struct.Struct("".join(ROW[name].char for name in _FIELDS) + "0q").pack  # "0q" pads as numpy does
_NOTHING = NO_GROUP, NO_SHADOW, NO_PREDICTORS, 1, 0, NO_NUMBER, NO_NUMBER
_OFFER_BYTES = 200


class Offers:
    """Gathers offers cheaply, a call at a time. It copies what it needs, since callers may edit their decisions."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._clear()

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, decisions: Sequence[Decision], now_ms: int) -> Offers:
        slots, periods, rows = self._catalogue.slots, self._catalogue.periods, self._rows
        period, before = len(periods) - 1 if periods[-1] else NO_PERIOD, len(rows)
        for decision in decisions if periods[-1] else _not_plain(decisions):
            request_id, customer_id, key = decision.request_id, decision.customer_id, NO_PREDICTORS
            # Of the decisions that are no repeats, only a refusal has a `detail`.
            counted = NO_PERIOD if decision.repeat or decision.detail else period
            if not (offers := decision.actions):
                if counted != NO_PERIOD:
                    packed = _pack(NO_OFFER, decision.time, now_ms, counted, *_NOTHING)
                    rows.append((request_id, customer_id, packed))
                continue
            if decision.attributes:
                key, text = fingerprinted(decision.attributes, request_id, customer_id, decision.time)
                self._predictors[key] = text
                self.size_bytes += len(text)
            shadow, group = NO_SHADOW, GROUP_CODES[decision.group]
            if decision.group == "baseline":
                shadow = SHADOW_AGREES if decision.shadow == offers[0].action_id else SHADOW_DIFFERS
            for position, offer in enumerate(offers, 1):
                slot, chance = slots[offer.action_id], offer.probability or NO_NUMBER
                score = NO_NUMBER if offer.score is None else offer.score
                packed = _pack(
                    OFFER, decision.time, now_ms, counted, group, shadow, key, position, slot, score, chance
                )
                rows.append((request_id, customer_id, packed))
        self.size_bytes += (len(rows) - before) * _OFFER_BYTES
        return self

    def take(self) -> Events:
        """All that was added since the last call."""
        request_ids, customer_ids, packed = ([row[part] for row in self._rows] for part in range(3))
        requests, customers = hashes(request_ids, ID_SEED), hashes(customer_ids, ID_SEED)
        events = Events(rows := filled(BLANK_ROW, len(self)), self._predictors)
        rows[_FIELDS] = np.frombuffer(b"".join(packed), _PACKED)
        counted = np.flatnonzero((rows["period"] != NO_PERIOD) & (rows["position"] == 1))
        rows["rarity"][counted] = distinct.rarity(customers[counted, 1])
        identify(rows, requests, customers, self._catalogue)
        stamp(rows, np.array(rows["arrival_ms"]), self._catalogue)
        self._clear()
        return events

    def _clear(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        """For each offer: its request id, its customer id, and its packed fields."""
        self._predictors: dict[int, bytes] = {}
        self.size_bytes = 0
        """About how much memory the gathered offers take."""


def _not_plain(decisions: Sequence[Decision]) -> list[Decision]:
    """A repeat can be in a group after that has ended."""
    return [
        d
        for d in decisions
        if len(d.actions) != 1 or d.attributes or d.actions[0].score is not None or d.group != "model"
    ]
