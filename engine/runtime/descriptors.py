"""Open files and sockets: how many each of a worker's processes may have, and how it shares them out."""

import errno
import os
import resource
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from engine.errors import EngineError
from engine.kafka.cluster import Cluster

_MOST = 1 << 20
_MACOS_MOST = 10_240
_OWN_FILES, _OWN_CLIENTS = 40, 10
"""What a process has whatever its partitions: the event loop, metrics, readers, and writers being replaced."""
_STORE_FILES, _CONNECTIONS = 32, 200
"""The fewest that a store, and the HTTP server, can work with."""


class Need(NamedTuple):
    """`fixed` descriptors, and `shares` users of at least `least` each, which could all use more."""

    fixed: int
    shares: int
    least: int

    @classmethod
    def of(cls, role: str, cluster: Cluster) -> Need:
        """For a worker that has all the partitions, as it does when the others are down."""
        # librdkafka has pipes for every broker, and sockets for the few that it talks to.
        client = 6 + 2 * cluster.brokers + min(cluster.brokers, 4)
        own = _OWN_FILES + _OWN_CLIENTS * client
        if role == "web":
            # Its dashboard opens clients of its own, and a connection is accepted before another gives way.
            return cls(2 * own, 1, _CONNECTIONS)
        if role in ("decide", "train"):
            return cls(own, 0, 0)
        # Each partition has a writer and a store, and an outbound one has another store during a dry run.
        partitions = len(cluster.partitions("journal" if role == "learn" else "outbound"))
        return cls(own + partitions * client, partitions * (1 if role == "learn" else 2), _STORE_FILES)

    @property
    def total(self) -> int:
        return self.fixed + self.shares * self.least

    @property
    def share(self) -> int:
        """How many each store, or the HTTP server, may have."""
        return max((_limit() - self.fixed) // max(self.shares, 1), self.least)


def raise_limit() -> None:
    """Take all that the system gives. macOS says that it has no hard limit, yet refuses large values."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    most = _MOST if hard == resource.RLIM_INFINITY else min(hard, _MOST)
    for soft in sorted({min(most, _MACOS_MOST), *(most >> halvings for halvings in range(12))}, reverse=True):
        if soft > _limit():
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def check(roles: Iterable[str], cluster: Cluster) -> None:
    total, role = max((Need.of(role, cluster).total, role) for role in roles)
    if total > _limit():
        raise _too_few(f"{role} can need {total:,} open files and sockets")


def shortage(error: BaseException | None = None) -> EngineError | None:
    """The real cause, if the process has run out. Libraries blame the disk, the broker or their settings."""
    ran_out = os.strerror(errno.EMFILE) in str(error)
    try:
        for end in os.pipe():
            os.close(end)
    except OSError:
        ran_out = True
    return _too_few("the worker ran out of open files and sockets") if ran_out else None


def _limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST if soft == resource.RLIM_INFINITY else min(soft, _MOST)


def _too_few(cause: str) -> EngineError:
    return EngineError(
        "open_files",
        f"{cause}, and the system allows a process {_limit():,}: raise the hard limit "
        "(`ulimit -Hn`, systemd's LimitNOFILE, or Docker's `--ulimit nofile`)",
    )
