"""A value that may be too large for one record, as pages. The keys are part of the stored format.

A key has the position that the value stands for, the value's checksum, and the page's number. So the pages of two saves
never mix, and a save that a crash cut short is told from a whole one.
"""

from collections.abc import Mapping

import cramjam
from xxhash import xxh3_64_hexdigest

_PAGE_BYTES = 512 << 10


def pages_of(position: int, value: bytes) -> dict[bytes, bytes]:
    packed = bytes(cramjam.zstd.compress(value, level=1))
    name = f"{position:020}/{xxh3_64_hexdigest(packed)}"
    starts = enumerate(range(0, len(packed), _PAGE_BYTES))
    return {f"{name}/{number:06}".encode(): packed[start : start + _PAGE_BYTES] for number, start in starts}


def position_of(key: bytes) -> int:
    return int(key[:20])


def newest(pages: Mapping[bytes, bytes], least_position: int = 0) -> bytes | None:
    """The whole value with the furthest position, if that is far enough."""
    saves: dict[bytes, list[bytes]] = {}
    for key in sorted(pages.keys(), reverse=True):
        saves.setdefault(key.rpartition(b"/")[0], []).insert(0, key)
    for name, keys in saves.items():
        packed = b"".join(pages[key] for key in keys)
        if position_of(name) >= least_position and name.endswith(xxh3_64_hexdigest(packed).encode()):
            return bytes(cramjam.zstd.decompress(packed))
    return None
