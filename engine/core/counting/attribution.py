"""Gives each response without a request id to an impression, and takes it back when a later impression turns up."""

import numpy as np

from engine.core.arrays import NEVER, Ints, Rows, filled, matches
from engine.core.counting.entries import ATTRIBUTED, ENTRY, LOOSE_SALE, UNPROMPTED, entries_from
from engine.core.counting.events import (
    BLANK_ROW,
    CREDIT,
    CREDIT_AND_NEGATIVE,
    IMPRESSION,
    LOOSE_NEGATIVE,
    LOOSE_POSITIVE,
    NO_NUMBER,
    NO_PERIOD,
)
from engine.core.counting.timelines import Timelines

_STEP_RESPONSES = 500
"""Matched at a time, which bounds the pairs in memory."""


class Attribution:
    """The places of these timelines' responses without a request id, and of the impression that each belongs to.

    That is the customer's latest of the action or product that is no later than the response, with its window open.
    """

    def __init__(self, timelines: Timelines) -> None:
        self.timelines, kinds = timelines, timelines.events["kind"]
        self.responses = np.flatnonzero((kinds == LOOSE_POSITIVE) | (kinds == LOOSE_NEGATIVE))
        self.impressions = np.full(len(self.responses), -1)
        """-1 for one that is unprompted."""
        shown = np.flatnonzero(kinds == IMPRESSION)
        for start in range(0, len(self.responses), _STEP_RESPONSES):
            self._match(np.arange(start, min(start + _STEP_RESPONSES, len(self.responses))), shown)

    def changes_since(self, before: Attribution) -> tuple[Rows, Rows]:
        """A row for each impression that has or had a credit; and entries for the responses that changed."""
        events, found = self.timelines.events, self.impressions >= 0
        earlier = before.timelines.events["id"][before.impressions[before.impressions >= 0], 0]
        had = np.flatnonzero((events["kind"] == IMPRESSION) & np.isin(events["id"][:, 0], earlier))
        places = np.union1d(had, self.impressions[found])
        rows, responses = filled(BLANK_ROW, len(places)), events.take(self.responses[found])
        rows["id"], rows["slot"] = events["id"][places], events["slot"][places]
        rows["customer"] = self.timelines.customers[self.timelines.owner[places]]
        rows["kind"], rows["time_ms"], rows["arrival_ms"] = CREDIT, NEVER, events["arrival_ms"].max()
        credited, positive = places.searchsorted(self.impressions[found]), responses["kind"] == LOOSE_POSITIVE
        rows["kind"][credited[~positive]] = CREDIT_AND_NEGATIVE
        np.minimum.at(rows["time_ms"], credited[positive], responses["time_ms"][positive])
        valued = positive & (responses["value"] != NO_NUMBER)
        rows["value"][credited[valued]] = 0
        np.add.at(rows["value"], credited[valued], responses["value"][valued])
        return rows, _net_entries(before._standings(), self._standings())

    def _standings(self) -> Ints:
        """Each response's slot and standing, in one number."""
        slots = self.timelines.events["slot"][self.responses].astype(np.int64)
        standings: Ints = slots << 8 | np.where(self.impressions >= 0, ATTRIBUTED, UNPROMPTED)
        return standings

    def _match(self, items: Ints, shown: Ints) -> None:
        _, _, owner, events = self.timelines
        found, places = matches(owner[self.responses[items]], owner[shown])
        items, places = items[found], shown[places]
        response, impression = events.take(self.responses[items]), events.take(places)
        named = np.where(
            response["product"],
            response["product"] == impression["product"],
            response["slot"] == impression["slot"],
        )
        delay_ms = response["time_ms"] - impression["time_ms"]
        fits = named & (delay_ms >= 0) & (delay_ms <= impression["window_ms"])
        # A timeline is in the order of time, and then of id.
        np.maximum.at(self.impressions, items[fits], places[fits])


def loose_sales(before: Timelines, added: Timelines) -> list[Rows]:
    """Entries for the new sales without a request id, and for the copies of them that they replace."""
    replaced = before.at(np.flatnonzero(np.isin(before.events["id"][:, 0], added.events["id"][:, 0])))
    entries = []
    for timelines, sign in ((replaced, -1), (added, 1)):
        events = timelines.events
        sold = timelines.at(
            np.flatnonzero((events["kind"] == LOOSE_POSITIVE) & (events["period"] != NO_PERIOD))
        )
        same = "time_ms", "value", "period", "group"
        entries.append(
            entries_from(sold.events, LOOSE_SALE, same, customer=sold.customers[sold.owner], sign=sign)
        )
    return entries


def _net_entries(old: Ints, new: Ints) -> Rows:
    distinct, places = np.unique(np.append(old, new), return_inverse=True)
    gains = np.bincount(places[len(old) :], minlength=len(distinct))
    gains -= np.bincount(places[: len(old)], minlength=len(distinct))
    standings, entries = distinct.repeat(abs(gains)), np.zeros(abs(gains).sum(), ENTRY)
    entries["slot"], entries["standing"] = standings >> 8, standings & 0xFF
    entries["sign"] = np.sign(gains).repeat(abs(gains))
    return entries
