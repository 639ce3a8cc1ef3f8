"""What the ledger is told of decisions: a row for each offer.

A *plain* decision is left out. It has one offer, no score and no predictors, and was made while there were no groups,
so joining it would tell an impression nothing. While there are groups, an empty decision has a row too,
to count its customer.
"""

from collections.abc import Sequence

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
_NOTHING = NO_GROUP, NO_SHADOW, NO_PREDICTORS, 1, 0, NO_NUMBER, NO_NUMBER
_OFFER_BYTES = 200


class Offers:
    """Gathers offers cheaply, a call at a time. It copies what it needs, since callers may edit their decisions."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._clear()

    def __len__(self) -> int:
        return len(self._fields)

    def add(self, decisions: Sequence[Decision], now_ms: int) -> Offers:
        slots, periods = self._catalogue.slots, self._catalogue.periods
        period = len(periods) - 1 if periods[-1] else NO_PERIOD
        for decision in decisions if periods[-1] else _not_plain(decisions):
            # Of the decisions that are no repeats, only a refusal has a `detail`.
            counted = NO_PERIOD if decision.repeat or decision.detail else period
            if not (offers := decision.actions):
                if counted != NO_PERIOD:
                    self._add(decision, (NO_OFFER, decision.time, now_ms, counted, *_NOTHING))
                continue
            key = NO_PREDICTORS
            if decision.attributes:
                key, text = fingerprinted(
                    decision.attributes, decision.request_id, decision.customer_id, decision.time
                )
                self._predictors[key] = text
                self.size_bytes += len(text)
            shadow = NO_SHADOW
            if decision.group == "baseline":
                shadow = SHADOW_AGREES if decision.shadow == offers[0].action_id else SHADOW_DIFFERS
            shared = OFFER, decision.time, now_ms, counted, GROUP_CODES[decision.group], shadow, key
            for position, offer in enumerate(offers, 1):
                score = NO_NUMBER if offer.score is None else offer.score
                self._add(
                    decision,
                    (*shared, position, slots[offer.action_id], score, offer.probability or NO_NUMBER),
                )
        return self

    def take(self) -> Events:
        """All that was added since the last call."""
        events, customers = (
            Events(filled(BLANK_ROW, len(self)), self._predictors),
            hashes(self._customers, ID_SEED),
        )
        rows = events.rows
        rows[_FIELDS] = self._fields
        rows["rarity"] = distinct.rarity(customers[:, 1]) * (
            (rows["period"] != NO_PERIOD) & (rows["position"] == 1)
        )
        identify(rows, hashes(self._requests, ID_SEED), customers, self._catalogue)
        stamp(rows, np.array(rows["arrival_ms"]), self._catalogue)
        self._clear()
        return events

    def _add(self, decision: Decision, fields: tuple[float, ...]) -> None:
        self._fields.append(fields)
        self._requests.append(decision.request_id)
        self._customers.append(decision.customer_id)
        self.size_bytes += _OFFER_BYTES

    def _clear(self) -> None:
        self._fields: list[tuple[float, ...]] = []
        self._requests: list[str] = []
        self._customers: list[str] = []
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
