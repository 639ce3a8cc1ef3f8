"""Trains every channel's personal model from the ledger's examples, within one budget of memory."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from engine.core.arrays import NEVER, Arrays, packed, unpacked
from engine.core.catalogue import Catalogue
from engine.core.catalogue.predictors import Predictors, read_predictors
from engine.core.counting.events import Events
from engine.core.counting.loud_customers import LoudCustomers
from engine.core.learning.personal.channel_trainer import ChannelTrainer, News, Trained
from engine.core.messages.times import HOUR_MS

MOST_KEYS = 32_000_000
"""Values in all samples together, at 4 bytes each. The channels get equal shares."""
_WAITING_BYTES = 8 << 20
_QUIET_MS = HOUR_MS
"""Without enough news for a fit, a sample is tidied and fitted at most this long after it has something to forget."""


class Trainer:
    def __init__(self) -> None:
        self._channels: dict[int, ChannelTrainer] = {}
        self._loud = LoudCustomers()
        self._predictors = read_predictors("none")
        self._outdated: set[int] = set()
        """The channels that have not been trained since `predictors` changed."""
        self._waiting_bytes = 0

    def follow(self, predictors: Predictors) -> None:
        if predictors != self._predictors:
            self._predictors, self._outdated = predictors, set(self._channels)

    def add(self, examples: Events, catalogue: Catalogue, arrival_ms: int) -> None:
        self.follow(catalogue.predictors)
        rows = examples.rows.compress(examples.rows["has_predictors"])
        if not (self._predictors and len(rows)):
            return
        examples = Events(self._loud.without(rows, catalogue), examples.predictors)
        channels = catalogue.columns.channel[examples.rows["slot"]]
        for channel in np.unique(channels).tolist():
            if channel not in self._channels:
                self._channels[channel] = ChannelTrainer(channel)
            self._channels[channel].add(examples.at(np.flatnonzero(channels == channel)), arrival_ms)
        self._waiting_bytes += examples.size_bytes

    def due(self, now_ms: int, enough: News = "some") -> list[int]:
        """The channels to train now."""
        return [
            number
            for number, own in self._channels.items()
            if own.has_news(enough) or number in self._outdated or own.forgets_ms < now_ms - _QUIET_MS
        ]

    def next_due_ms(self) -> int:
        """When a channel is next due although no example comes."""
        return min((own.forgets_ms + _QUIET_MS for own in self._channels.values()), default=NEVER)

    def make_room(self) -> None:
        """Waiting examples take far more memory than the samples do."""
        if self._waiting_bytes > _WAITING_BYTES:
            self._take_in()

    def train(self, now_ms: int, enough: News = "some") -> Iterator[Trained]:
        self.make_room()
        for number in self.due(now_ms, enough):
            trained = self._channels[number].train(self._predictors, self._share, now_ms)
            self._outdated.discard(number)
            if trained.findings is None:
                del self._channels[number]
            yield trained

    def dump(self) -> bytes:
        self._take_in()
        parts = {"loud": self._loud.dump(), "own": {"outdated": np.array(sorted(self._outdated), np.int64)}}
        parts["own"]["predictors"] = np.array(str(self._predictors))
        for number, own in self._channels.items():
            parts |= {f"{number}/{name}": arrays for name, arrays in own.dump().items()}
        return packed(
            {f"{part}.{key}": array for part, arrays in parts.items() for key, array in arrays.items()}
        )

    def load(self, dumped: bytes | memoryview) -> None:
        parts: dict[str, Arrays] = defaultdict(dict)
        for name, array in unpacked(dumped).items():
            part, key = name.split(".")
            parts[part][key] = array
        self._loud.load(parts.pop("loud"))
        own = parts.pop("own")
        self._predictors = read_predictors(str(own["predictors"]))
        self._outdated = set(own["outdated"].tolist())
        for number in {int(part.split("/")[0]) for part in parts}:
            self._channels[number] = ChannelTrainer(number)
            self._channels[number].load(
                {name: parts[f"{number}/{name}"] for name in ("own", "sample", "fit")}
            )

    @property
    def _share(self) -> int:
        return MOST_KEYS // len(self._channels)

    def _take_in(self) -> None:
        for own in self._channels.values():
            own.take_in(self._predictors, self._share)
        self._waiting_bytes = 0
