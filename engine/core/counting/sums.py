"""Many sums, of which only a few change at a time. The layout is part of the stored format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import Arrays, Floats, Ints, numbered, sums_by

MILLIONTHS = 1e6
"""Money is summed as whole millionths. Floats add whole numbers exactly, so no order of events changes a total."""
CELL_BITS = 16


class PagedSums:
    """Each page holds a row for each of its cells that is not all zero: the cell's number, and then its sums."""

    def __init__(self, columns: int) -> None:
        self.columns = columns
        self.pages: dict[int, bytes] = {}
        self.changed: set[int] = set()
        """The pages that have changed since someone emptied this."""

    def add(self, pages: Ints, cells: Ints, columns: Sequence[NDArray[Any]]) -> None:
        keys, sums = _summed(pages << CELL_BITS | cells, columns)
        touched: list[int] = np.unique(keys >> CELL_BITS).tolist()
        old_pages, old_cells, old = self.rows(touched)
        keys, sums = _summed(
            np.append(old_pages << CELL_BITS | old_cells, keys), list(np.vstack([old, sums]).T)
        )
        rows = np.column_stack([keys & (1 << CELL_BITS) - 1, sums])
        used = sums.any(axis=1)
        parts = np.split(rows[used], (keys[used] >> CELL_BITS).searchsorted(touched[1:]))
        self.pages |= {page: part.tobytes() for page, part in zip(touched, parts, strict=False)}
        self.changed.update(touched)

    def drop(self, pages: list[int]) -> None:
        for page in pages:
            del self.pages[page]
        self.changed.update(pages)

    def rows(self, pages: Sequence[int] | None = None) -> tuple[Ints, Ints, Floats]:
        """The page, the cell and the sums of each row of these pages, or of all."""
        pages = list(self.pages) if pages is None else pages
        stored = [self.pages.get(page, b"") for page in pages]
        rows = np.frombuffer(b"".join(stored), "<f8").reshape(-1, 1 + self.columns)
        counts = np.fromiter(map(len, stored), np.int64) // (8 + 8 * self.columns)
        return np.array(pages, np.int64).repeat(counts), rows[:, 0].astype(np.int64), rows[:, 1:]

    def dump(self) -> Arrays:
        return {
            "pages": np.array([(page, len(data)) for page, data in self.pages.items()], np.int64),
            "data": np.frombuffer(b"".join(self.pages.values()), np.uint8),
            "changed": np.array(sorted(self.changed), np.int64),
        }

    def load(self, arrays: Arrays) -> None:
        pages, sizes = arrays["pages"].reshape(-1, 2).T
        parts = np.split(arrays["data"], sizes.cumsum())
        self.pages = {page: part.tobytes() for page, part in zip(pages.tolist(), parts, strict=False)}
        self.changed = set(arrays["changed"].tolist())


def in_millionths(entries: NDArray[np.void]) -> Floats:
    """What each entry adds to a sum of money."""
    signed: Floats = np.rint(entries["value"] * MILLIONTHS) * entries["sign"]
    return signed


def _summed(keys: Ints, columns: Sequence[NDArray[Any]]) -> tuple[Ints, Floats]:
    distinct, owner = numbered(keys)
    return distinct, np.column_stack([sums_by(owner, column, len(distinct)) for column in columns])
