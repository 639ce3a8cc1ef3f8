"""Settings of the whole process. A library may not choose these, but the `engine` command can."""

import gc
import os

from engine.runtime import allocator


def tune_for_batches() -> None:
    """Call it before numpy is imported."""
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # the arrays are small, so more threads would only spin
    gc.set_threshold(200_000, 20, 20)  # batches make many short-lived objects, and no cycles
    allocator.keep_between_batches()
