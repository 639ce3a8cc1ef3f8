"""A process frees memory by the clock, and not batch by batch."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_between_batches() -> None:
    gc.set_threshold(200_000, 20, 20)  # batches make many short-lived objects, and few cycles
    if _glibc:
        # It would hand each batch's arrays back to the system, and the next batch would fault them in again.
        _glibc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        _glibc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)


def release() -> None:
    """Python's collector counts objects, not bytes, so it would let a few large cycles pile up.

    Each fetch that aiokafka drops is one: it keeps a generator, which keeps the fetch.
    """
    gc.collect()
    if _glibc:
        _glibc.malloc_trim(0)
