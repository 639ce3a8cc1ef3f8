"""When glibc hands freed memory back to the system. With another C library, this does nothing."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_between_batches() -> None:
    """By default each batch's arrays go back, and the next batch has to fault them in again."""
    if _glibc:
        _glibc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        _glibc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)


def release() -> None:
    """Each thread's heap keeps its own gaps, and under a long backlog they add up to hundreds of megabytes."""
    if _glibc:
        _glibc.malloc_trim(0)
