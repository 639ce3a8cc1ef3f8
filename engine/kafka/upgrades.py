"""Turns the bodies of older records into today's, as they are read. Nothing is rewritten, so a crash cannot matter.

Headers only gain fields at their ends, with defaults, and need no code here. Nor do the ledger's stored states: one
that is short is filled up as it is read.
"""

import numpy as np

from engine.core.arrays import Arrays, Rows, filled, packed, unpacked
from engine.core.counting.daily import UNKNOWN_DAY, Daily
from engine.core.counting.entries import ENTRY, ORPHAN
from engine.core.counting.events import BLANK_ROW, NO_GROUP, POSITIVE
from engine.core.counting.loud_customers import LoudCustomers
from engine.core.counting.sales import Sales

_OLD_ROW_BYTES, _OLD_ENTRY_BYTES = 60, 34


def journal(body: memoryview) -> bytes:
    """Rows ended with their group."""
    offsets_end = len(body) // (8 + _OLD_ROW_BYTES) * 8
    return bytes(body[:offsets_end]) + _widened(body[offsets_end:], _OLD_ROW_BYTES, BLANK_ROW)


def entries(body: memoryview) -> bytes:
    """Entries ended with their sign."""
    return _widened(body, _OLD_ENTRY_BYTES, np.zeros(1, ENTRY))


def tally(body: memoryview) -> bytes:
    """It had no early positives, responses without a request id, uploads, loud customers, positions, days or sales."""
    old = unpacked(body)
    buckets, kinds, actions = old["history.sums"].shape
    added: Arrays = {
        "history.uploads": np.zeros((2, actions), np.int64),
        "history.pairs": np.zeros(0, np.int64),
        "history.lower": np.zeros((buckets, kinds, 0)),
    }
    daily, slots = Daily(), np.arange(len(sums := old["sums"]))
    counts = [sums[:, :ORPHAN].sum(axis=1), sums[:, POSITIVE], np.zeros(len(slots))]
    daily.add_to(np.full_like(slots, UNKNOWN_DAY), slots, np.full_like(slots, NO_GROUP), counts)
    for part, new in (("loud", LoudCustomers()), ("daily", daily), ("sales", Sales())):
        added |= {f"{part}.{name}": array for name, array in new.dump().items()}
    return packed(added | old)


def _widened(data: memoryview, old_bytes: int, blank: Rows) -> bytes:
    old = np.frombuffer(data, np.uint8).reshape(-1, old_bytes)
    new = filled(blank, len(old)).view(np.uint8).reshape(-1, blank.itemsize)
    new[:, :old_bytes] = old
    return new.tobytes()
