"""The `totals` topic: the pages of the daily sums and of recent traffic, each under its kind and number."""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

from engine.core.counting.daily import Daily
from engine.core.counting.sums import PagedSums
from engine.core.counting.traffic import Traffic
from engine.kafka.cluster import Cluster
from engine.kafka.formats import TotalsPage, pack, unpack
from engine.kafka.reader import Reader
from engine.kafka.writer import Records


class Totals(NamedTuple):
    daily: Daily
    traffic: Traffic

    def changes(self) -> Records:
        """The pages that have changed since the last call. One that was dropped is deleted."""
        changed: dict[str, bytes | None] = {}
        for kind, sums in self.by_kind().items():
            for page in sorted(sums.changed):
                changed[f"{kind}/{page}"] = (
                    pack(TotalsPage(), sums.pages[page]) if page in sums.pages else None
                )
            sums.changed.clear()
        return Records("totals", list(changed.values()), list(changed))

    def by_kind(self) -> Mapping[str, PagedSums]:
        return self._asdict()


class TotalsReader:
    """Reads the topic once, and after that only what is new."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._totals = cluster, Totals(Daily(), Traffic())
        self._reader = Reader.of(cluster, "totals", from_start=True)

    def latest(self) -> Totals:
        """A copy. It waits for a commit that the beliefs may show already."""
        kinds = self._totals.by_kind()
        for messages in self._reader.until(self._cluster.offsets(list(self._reader.partitions), "end")):
            for key, value in {own.key() or b"": own.value() for own in messages}.items():
                kind, _, page = key.decode().partition("/")
                if value:
                    kinds[kind].pages[int(page)] = bytes(unpack(TotalsPage, value)[1])
                else:
                    kinds[kind].pages.pop(int(page), None)
        return deepcopy(self._totals)

    def close(self) -> None:
        self._reader.close()
