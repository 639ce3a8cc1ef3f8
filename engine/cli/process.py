"""Settings of the whole process. A library may not choose these, but the `engine` command can."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_for_batches() -> None:
    """Call it before numpy is imported."""
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # the arrays are small, so more threads would only spin
    gc.set_threshold(200_000, 20, 20)  # batches make many short-lived objects, and no cycles
    if platform.libc_ver()[0] == "glibc":
        # It would hand each batch's arrays back to the system, and the next batch would fault them in again.
        for option, size in ((_M_TRIM_THRESHOLD, 64 << 20), (_M_MMAP_THRESHOLD, 16 << 20)):
            ctypes.CDLL(None).mallopt(option, size)
