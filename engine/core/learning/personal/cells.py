"""The *cells* of an attribute: ranges of its numbers, its common levels, any other text, and no value."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from engine.core.arrays import Arrays, Ints, Singles
from engine.core.learning.personal.values import LOWEST, MISSING, OTHER_TEXT, Keys

_RANGES, _LEVELS = 16, 60
_LEVEL_EXAMPLES = 20
_FEW_FLOATS = 1 << 17
"""So few are added up sooner than a sparse matrix is set up."""

CellNumbers = NDArray[np.uint8]
"""Each example's cell of one attribute, counted from that attribute's first."""


class Cells:
    """The cells of several attributes, numbered one after another. `firsts` has each one's lowest key."""

    def __init__(self, names: Sequence[str], firsts: Keys) -> None:
        self.names, self.firsts = list(names), firsts
        self.starts: Ints = np.append(np.flatnonzero(firsts == LOWEST), len(firsts))
        """Where each attribute's cells begin, and then their number."""

    @classmethod
    def joined(cls, firsts: dict[str, Keys]) -> Cells:
        return cls(list(firsts), np.concatenate(list(firsts.values()) or [np.empty(0, np.int32)]))

    def __len__(self) -> int:
        return len(self.firsts)

    def span(self, attribute: int) -> slice:
        return slice(*self.starts[attribute : attribute + 2].tolist())

    def alone(self, attribute: int) -> Cells:
        return Cells([self.names[attribute]], self.firsts[self.span(attribute)])

    def dump(self) -> Arrays:
        return {"names": np.frombuffer(msgspec.msgpack.encode(self.names), np.uint8), "firsts": self.firsts}

    @classmethod
    def load(cls, arrays: Arrays) -> Cells:
        return cls(msgspec.msgpack.decode(arrays["names"].tobytes()), arrays["firsts"])

    def of(self, keys: Keys) -> Ints:
        """The cell of each key. The last axis has one key for each attribute."""
        shifts, edges, cells = self._search
        found: Ints = cells.take(edges.searchsorted(keys + shifts, "right"))
        return found

    @cached_property
    def _search(self) -> tuple[Ints, Ints, Ints]:
        """One sorted list serves all attributes. Just past each level, other text begins again."""
        shifts, owners = np.arange(len(self.names)) << 32, np.cumsum(self.firsts == LOWEST) - 1
        edges = self.firsts + shifts[owners]
        levels = np.flatnonzero((self.firsts > OTHER_TEXT) & (self.firsts < MISSING))
        others = np.flatnonzero(self.firsts == OTHER_TEXT)[owners[levels]]
        edges, cells = np.append(edges[levels] + 1, edges), np.append(others, np.arange(len(self)))
        order = np.argsort(edges, kind="stable")
        return shifts, edges[order], np.append(0, cells[order])


def firsts_for(keys: Keys) -> Keys:
    """Cells that suit one attribute's values. A number that many customers have, such as 0, gets its own."""
    values, counts = np.unique(keys, return_counts=True)
    numbers, texts = values < OTHER_TEXT, (values > OTHER_TEXT) & (values < MISSING)
    own = counts[numbers]
    ranges = (2 * np.cumsum(own) - own) * _RANGES // (2 * own.sum() + 1)
    edges = values[numbers][1:][np.diff(ranges) > 0]
    common = np.flatnonzero(texts & (counts >= _LEVEL_EXAMPLES))
    levels = np.sort(values[common[np.argsort(-counts[common], kind="stable")[:_LEVELS]]])
    return np.concatenate([[LOWEST], edges, [OTHER_TEXT], levels, [MISSING]]).astype(np.int32)


def summed(table: Singles, cells: Ints) -> Singles:
    """For each customer, the sum of the table's rows for their cells."""
    if cells.size * table.shape[1] < _FEW_FLOATS:
        sums: Singles = np.add.reduce(table.take(cells.T, axis=0))
        return sums
    starts = np.arange(len(cells) + 1) * cells.shape[1]
    chosen = csr_array((np.ones(cells.size, table.dtype), cells.ravel(), starts), (len(cells), len(table)))
    return cast(Singles, chosen @ table)
