"""What the ledger is told of decisions: a row for each offer.

A *plain* decision is left out. It has one offer, no score and no predictors, and was made without a control group,
so joining it would tell an impression nothing.
"""

from collections.abc import Sequence

import numpy as np

from engine.core.arrays import filled, hashes
from engine.core.catalogue import Catalogue
from engine.core.counting.events import (
    BLANK_ROW,
    CONTROL,
    ID_SEED,
    MODEL,
    NO_NUMBER,
    NO_PREDICTORS,
    OFFER,
    Events,
    fingerprinted,
    identify,
    stamp,
)
from engine.core.messages import Decision

_FIELDS = ["time_ms", "arrival_ms", "group", "predictors", "position", "slot", "score", "probability"]
_OFFER_BYTES = 200


class Offers:
    """Gathers offers cheaply, a call at a time. It copies what it needs, since callers may edit their decisions."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._clear()

    def __len__(self) -> int:
        return len(self._fields)

    def add(self, decisions: Sequence[Decision], now_ms: int) -> Offers:
        slots = self._catalogue.slots
        for decision in decisions if self._catalogue.settings.control_share else _not_plain(decisions):
            if not (offers := decision.actions):
                continue
            key = NO_PREDICTORS
            if decision.attributes:
                key, text = fingerprinted(
                    decision.attributes, decision.request_id, decision.customer_id, decision.time
                )
                self._predictors[key] = text
                self.size_bytes += len(text)
            self.size_bytes += _OFFER_BYTES * len(offers)
            shared = decision.time, now_ms, MODEL if decision.group == "model" else CONTROL, key
            for position, offer in enumerate(offers, 1):
                score = NO_NUMBER if offer.score is None else offer.score
                self._fields.append(
                    (*shared, position, slots[offer.action_id], score, offer.probability or NO_NUMBER)
                )
                self._requests.append(decision.request_id)
                self._customers.append(decision.customer_id)
        return self

    def take(self) -> Events:
        """All that was added since the last call."""
        events = Events(filled(BLANK_ROW, len(self)), self._predictors)
        rows = events.rows
        rows[_FIELDS], rows["kind"] = self._fields, OFFER
        identify(rows, hashes(self._requests, ID_SEED), hashes(self._customers, ID_SEED), self._catalogue)
        stamp(rows, np.array(rows["arrival_ms"]), self._catalogue)
        self._clear()
        return events

    def _clear(self) -> None:
        self._fields: list[tuple[float, ...]] = []
        self._requests: list[str] = []
        self._customers: list[str] = []
        self._predictors: dict[int, bytes] = {}
        self.size_bytes = 0
        """About how much memory the gathered offers take."""


def _not_plain(decisions: Sequence[Decision]) -> list[Decision]:
    """A repeat can be in the control group after that has ended."""
    return [
        d
        for d in decisions
        if len(d.actions) != 1 or d.attributes or d.actions[0].score is not None or d.group == "control"
    ]
