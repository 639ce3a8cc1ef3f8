"""Impressions, responses and offers as rows for the ledger. The layout is part of the stored format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from engine.core.arrays import Hashes, Ints, Rows, blank, cut, paired, stacked
from engine.core.catalogue import Catalogue

POSITIVE, NEGATIVE, IMPRESSION, TIMED_IMPRESSION, OFFER, LOOSE_POSITIVE, LOOSE_NEGATIVE, NO_OFFER = range(8)
"""The kinds of row. An impression is timed if it has a `time` of its own. A loose response has no request id."""
CREDIT, CREDIT_AND_NEGATIVE = 8, 9
"""Rows that only the ledger makes: all that loose responses now say of one impression."""

# What is absent is the largest value, so that a minimum prefers what was said.
HOLDOUT, BASELINE, MODEL, CONTROL, NO_GROUP = range(-2, 3)  # format 1 has the last three
GROUP_NAMES = ("model", "control", None, "holdout", "baseline")
GROUP_CODES = {GROUP_NAMES[code]: code for code in range(HOLDOUT, NO_GROUP + 1)}
SHADOW_DIFFERS, SHADOW_AGREES, NO_SHADOW = range(-2, 1)
NO_NUMBER, NO_POSITION, NO_PERIOD, NO_PREDICTORS = np.inf, 2**16 - 1, 2**32 - 1, 2**64 - 1

ROW = np.dtype(
    [
        ("id", "<u8", 2),
        ("time_ms", "<i8"),
        ("arrival_ms", "<i8"),
        ("window_ms", "<i8"),
        ("forget_ms", "<i8"),
        ("slot", "<u4"),
        ("score", "<f4"),
        ("customer", "<u2"),  # 16 bits of the customer's hash
        ("kind", "u1"),
        ("group", "i1"),  # of a sale: its customer's
        ("position", "<u2"),
        ("probability", "<f4"),
        ("value", "<f8"),
        ("predictors", "<u8"),  # their fingerprint
        ("person", "<u8"),  # the customer's hash if the action is followed, and otherwise 0
        ("product", "<i8"),  # with `person`: an impression's product, or the one that a loose response names
        ("period", "<u4"),  # of a sale or a new decision, while groups are compared
        ("rarity", "u1"),  # of a decision's customer, for counting distinct ones
        ("shadow", "i1"),
    ]
)
BLANK_ROW = blank(
    ROW,
    score=NO_NUMBER,
    group=NO_GROUP,
    position=NO_POSITION,
    probability=NO_NUMBER,
    value=NO_NUMBER,
    period=NO_PERIOD,
    predictors=NO_PREDICTORS,
)
ID_SEED = 2
_PORTION_BYTES = 1 << 20
_encode = msgspec.json.encode


class Events(NamedTuple):
    """Rows, and the predictors that they name: JSON by fingerprint, held once however many rows share it."""

    rows: Rows
    predictors: dict[int, bytes]

    @classmethod
    def joined(cls, parts: Sequence[Events]) -> Events:
        if len(parts) == 1:
            return parts[0]
        rows = stacked([part.rows for part in parts], ROW)
        return cls(rows, {key: text for part in parts for key, text in part.predictors.items()})

    @property
    def size_bytes(self) -> int:
        return self.rows.nbytes + sum(map(len, self.predictors.values()))

    def at(self, which: Ints | slice) -> Events:
        rows = self.rows[which] if isinstance(which, slice) else self.rows.take(which)
        known, named = self.predictors, rows["predictors"].ravel().tolist() if self.predictors else ()
        return Events(rows, {key: known[key] for key in named if key in known})

    def portions(self) -> Iterator[Events]:
        """Stretches that each fit in a record. Rows that share predictors must be neighbours."""
        if self.size_bytes <= _PORTION_BYTES:
            return iter([self])
        keys = self.rows["predictors"].reshape(len(self.rows), -1)
        sizes, (distinct, first) = np.full(len(keys), self.rows.itemsize), np.unique(keys, return_index=True)
        np.add.at(
            sizes, first // keys.shape[1], [len(self.predictors.get(key, b"")) for key in distinct.tolist()]
        )
        return map(self.at, cut(sizes, _PORTION_BYTES))


def identify(rows: Rows, requests: Hashes, customers: Hashes, catalogue: Catalogue) -> None:
    """Give rows, which have their slots, the hash of their three ids."""
    rows["customer"] = customers[:, 0] >> np.uint64(48)
    actions = catalogue.columns.hash.take(rows["slot"], axis=0)
    actions[rows["kind"] >= LOOSE_POSITIVE] = 0  # what stands in for its request id says it all
    rows["id"] = paired(requests, customers) + actions


def stamp(rows: Rows, arrivals_ms: Ints, catalogue: Catalogue, *, longest: bool = False) -> None:
    """Give rows the window and grace that were in force when they arrived."""
    rows["arrival_ms"] = arrivals_ms
    slots = rows["slot"].astype(np.int64)
    rows["window_ms"] = windows_ms = catalogue.windows_ms(slots, arrivals_ms, longest=longest)
    rows["forget_ms"] = (
        np.maximum(arrivals_ms, rows["time_ms"]) + windows_ms + catalogue.graces_ms(slots, arrivals_ms)
    )


def fingerprinted(predictors: Mapping[str, object], *owner: object) -> tuple[int, bytes]:
    """The owner's ids are part of the fingerprint, so that what is stored under it lives as long as they need."""
    text = _encode(predictors)
    return xxh3_64_intdigest(_encode(owner) + text), text
