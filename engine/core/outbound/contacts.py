"""Each customer's contacts on all outbound channels, and the limits on them. The layouts are part of the stored format.

A contact is one request, customer and channel, whether it was decided, reported by an impression, or both.
"""

import struct
from array import array
from collections.abc import Sequence

import numpy as np

from engine.core.arrays import Hashes, Rows, hashes, paired
from engine.core.catalogue import Catalogue
from engine.core.catalogue.contact_limits import ContactLimit
from engine.core.counting.events import ID_SEED, IMPRESSION, TIMED_IMPRESSION
from engine.core.messages import CheckedRequest
from engine.core.outbound import records
from engine.core.outbound.records import ALL_CHANNELS, Generations
from engine.core.store import Changes, Store
from engine.core.suppression.spells import people

CONTACT = np.dtype([("person", "<u8"), ("request", "<u8"), ("channel", "<u2"), ("time_ms", "<i8")])
_STORED = struct.Struct("<QHq?")
"""A contact without its person, and whether it was decided."""
_KEPT_BYTES = _STORED.size * 5_000
"""A customer's latest contacts: several times what the largest limit needs."""
NO_CONTACTS = np.empty(0, CONTACT)


def reported(rows: Rows, catalogue: Catalogue) -> Rows:
    """The contacts that the outbound impressions among these events tell of."""
    if not len(followed := np.flatnonzero(rows["person"])):
        return NO_CONTACTS
    rows, columns = rows.take(followed), catalogue.columns
    rows = rows.compress(
        np.isin(rows["kind"], (IMPRESSION, TIMED_IMPRESSION)) & columns.outbound[rows["slot"]]
    )
    contacts = np.empty(len(rows), CONTACT)
    contacts["person"], contacts["channel"] = rows["person"], columns.channel[rows["slot"]]
    contacts["request"] = rows["id"][:, 0] - columns.hash[rows["slot"], 0]
    contacts["time_ms"] = np.minimum(rows["time_ms"], rows["arrival_ms"])
    return contacts


def is_at_limit(store: Store, catalogue: Catalogue, person: int, channel: str, now_ms: int) -> bool:
    """For a customer of whom only the hash is known. It does not see the contacts that format 1 recorded."""
    state, asked = (
        records.channel_states(store, [ALL_CHANNELS])[ALL_CHANNELS],
        [CheckedRequest("", "", channel)],
    )
    hashed, now_ms = np.array([person], np.uint64), max(now_ms, state.now_ms)
    return Contacts(store, catalogue, asked, NO_CONTACTS, state.contacts, now_ms, hashed).at_limit(0)


class Contacts:
    """The contacts of the customers in some requests and in some reports. Requests are named by their places."""

    def __init__(
        self,
        store: Store,
        catalogue: Catalogue,
        requests: Sequence[CheckedRequest],
        reports: Rows,
        generations_ms: Sequence[int],
        now_ms: int,
        hashed: Hashes | None = None,
    ) -> None:
        """`hashed` stands in for the requests' customers."""
        settings, customers = catalogue.settings, [request.customer_id for request in requests]
        self._now_ms, self._total = now_ms, settings.total_limit
        self._channels = [catalogue.channels[request.channel].number for request in requests]
        self._limits = {
            catalogue.channels[name].number: settings.contact_limit_of(name)
            for name in {request.channel for request in requests}
        }
        self.are_limited = bool(self._total or any(self._limits.values()))
        asked = paired(
            hashes([request.request_id for request in requests], ID_SEED), hashes(customers, ID_SEED)
        )
        self._requests: list[int] = asked[:, 0].tolist()

        reports = reports.compress(reports["time_ms"] > now_ms - settings.contact_memory_ms)
        persons = np.append(people(customers) if hashed is None else hashed, reports["person"])
        ids = np.column_stack([persons, np.zeros_like(persons)])
        self.generations = Generations(ids, generations_ms, now_ms, settings.contact_memory_ms)
        stored, self._keys = self.generations.recall(store), self.generations.keys
        self._current, self._changed = stored.pop(self.generations.forget_ms, {}), dict[bytes, bytes]()
        self._older = dict[bytes, bytes]()
        for found in (
            *stored.values(),
            *(self._of_format_1(store, catalogue, customers) if self.are_limited else ()),
        ):
            self._older |= {key: self._older.get(key, b"") + value for key, value in found.items()}
        for key, (_, request, channel, time_ms) in zip(
            self._keys[len(requests) :], reports.tolist(), strict=True
        ):
            contact = _STORED.pack(request, channel, time_ms, False)
            if contact[:10] not in self._all_of(key):
                self._add(key, contact)

    def add(self, item: int) -> None:
        self._add(
            self._keys[item], _STORED.pack(self._requests[item], self._channels[item], self._now_ms, True)
        )

    def at_limit(self, item: int) -> bool:
        own, stored = (self._requests[item], self._channels[item]), self._all_of(self._keys[item])
        limit, total, count = self._limits[own[1]], self._total, len(stored) // _STORED.size
        if not ((limit and count >= limit.max) or (total and count >= total.max)):
            return False
        entries = list(_STORED.iter_unpack(stored))
        decided = {own} | {entry[:2] for entry in entries if entry[3]}
        contacts = [entry for entry in entries if entry[3] or entry[:2] not in decided]
        return self._fills(total, contacts) or self._fills(limit, [c for c in contacts if c[1] == own[1]])

    def record(self, changes: Changes) -> None:
        changes.add(self._changed, self.generations.forget_ms)

    def _fills(self, limit: ContactLimit | None, contacts: list[tuple[int, ...]]) -> bool:
        return limit is not None and sum(c[2] > self._now_ms - limit.period_ms for c in contacts) >= limit.max

    def _all_of(self, key: bytes) -> bytes:
        return self._older.get(key, b"") + self._current.get(key, b"")

    def _add(self, key: bytes, contact: bytes) -> None:
        self._current[key] = self._changed[key] = (self._current.get(key, b"") + contact)[-_KEPT_BYTES:]

    def _of_format_1(
        self, store: Store, catalogue: Catalogue, customers: list[str]
    ) -> list[dict[bytes, bytes]]:
        """Format 1 kept only times, and each channel's apart. They count until they run out."""
        found = []
        for name, state in records.channel_states(store, catalogue.outbound_channels).items():
            if any(forget_ms > self._now_ms for forget_ms in state.contacts):
                number = catalogue.channels[name].number
                old = Generations(
                    records.format_1_contact_ids(number, customers), state.contacts, self._now_ms, 0
                )
                keys = dict(zip(old.keys, self._keys, strict=False))
                found += [
                    {
                        keys[key]: b"".join(_STORED.pack(0, number, ms, True) for ms in array("q", times))
                        for key, times in stored.items()
                    }
                    for stored in old.recall(store).values()
                ]
        return found
