"""Long values by row number, on disk. DuckDB runs out of memory when it sorts or joins many of them."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from engine.files.table import Table


@contextmanager
def spooled(table: Table, rows: str, size: int) -> Iterator[Callable[[int], bytes]]:
    """Looks up the `value` that the query `rows` gives for an `n`; it is empty if there is none."""
    [last] = table.one("SELECT coalesce(max(n), 0) FROM cells")
    starts, lengths = np.zeros(last + 1, np.int64), np.zeros(last + 1, np.int32)
    with tempfile.TemporaryFile(dir=table.folder) as file:
        for batch in table.batches(
            f"SELECT n, value FROM ({rows}) WHERE n <= {last} AND value NOT NULL", size
        ):
            for n, value in batch:
                starts[n], lengths[n] = file.tell(), file.write(value)
        file.flush()
        yield lambda n: os.pread(file.fileno(), lengths[n], starts[n])
