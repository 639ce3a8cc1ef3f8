"""Turns the bodies of older records into today's, as they are read. Nothing is rewritten, so a crash cannot matter.

Headers only gain fields at their ends, with defaults, and need no code here. Nor do the ledger's stored states: one
that is short is filled up as it is read.
"""

import numpy as np

from engine.core.arrays import Rows, filled, packed, unpacked
from engine.core.counting.entries import ENTRY
from engine.core.counting.events import BLANK_ROW
from engine.core.counting.loud_customers import LoudCustomers

_OLD_ROW_BYTES, _OLD_ENTRY_BYTES = 60, 34


def journal(body: memoryview) -> bytes:
    """Rows had no position, probability, value, predictors, person or product."""
    offsets_end = len(body) // (8 + _OLD_ROW_BYTES) * 8
    return bytes(body[:offsets_end]) + _widened(body[offsets_end:], _OLD_ROW_BYTES, BLANK_ROW)


def entries(body: memoryview) -> bytes:
    """Entries had no position, and did not say whether they had predictors."""
    return _widened(body, _OLD_ENTRY_BYTES, np.zeros(1, ENTRY))


def tally(body: memoryview) -> bytes:
    """It had no early positives, responses without a request id, uploads, loud customers or positions."""
    old = unpacked(body)
    buckets, kinds, actions = old["history.sums"].shape
    added = {f"loud.{name}": array for name, array in LoudCustomers().dump().items()} | {
        "history.uploads": np.zeros((2, actions), np.int64),
        "history.pairs": np.zeros(0, np.int64),
        "history.lower": np.zeros((buckets, kinds, 0)),
    }
    return packed(added | old)


def _widened(data: memoryview, old_bytes: int, blank: Rows) -> bytes:
    old = np.frombuffer(data, np.uint8).reshape(-1, old_bytes)
    new = filled(blank, len(old)).view(np.uint8).reshape(-1, blank.itemsize)
    new[:, :old_bytes] = old
    return new.tobytes()
