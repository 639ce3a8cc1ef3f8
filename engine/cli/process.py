"""Settings of the whole process. A library may not choose these, but the `engine` command can."""

import os

from engine.runtime import memory


def tune_for_batches() -> None:
    """Call it before numpy is imported."""
    # The arrays are small, so more threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    memory.keep_between_batches()
