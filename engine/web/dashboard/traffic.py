"""Each action's impressions over time, from counts that this process samples. A restart forgets them."""

import asyncio
from collections import deque
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.clock import now_ms
from engine.core.arrays import Ints
from engine.web.api.view import WebView

Span = Literal["5m", "1h", "24h"]

_TICK_S, _STEPS = 3, 100
_TICKS: dict[Span, int] = {"5m": 1, "1h": 12, "24h": 288}


class Sample(NamedTuple):
    time_ms: int
    impressions: NDArray[np.uint32]
    """By slot. They may wrap around, since only their differences are used."""


class Traffic:
    def __init__(self, view: WebView) -> None:
        self._view = view
        self._samples: dict[Span, deque[Sample]] = {span: deque(maxlen=_STEPS + 1) for span in _TICKS}

    def samples(self, span: Span) -> list[Sample]:
        kept, newest = list(self._samples[span]), self._samples["5m"][-1]
        return kept if kept[-1] is newest else [*kept, newest]

    async def run(self) -> None:
        tick, seen = 0, -1
        while True:
            beliefs = self._view.current_beliefs()
            if seen != self._view.updates:
                found = map(beliefs.get, self._view.catalogue.slots)
                counts = np.array([belief.impressions if belief else 0 for belief in found]).astype(np.uint32)
                seen = self._view.updates
            sample = Sample(now_ms(), counts)
            for span, ticks in _TICKS.items():
                if tick % ticks == 0:
                    self._samples[span].append(sample)
            tick += 1
            await asyncio.sleep(_TICK_S)


def shown_between(samples: list[Sample], slots: Ints) -> Ints:
    """The impressions from each sample to the next, for these ascending slots."""
    counts = np.zeros((len(samples), len(slots)), np.uint32)
    for row, sample in zip(counts, samples, strict=True):
        known = np.searchsorted(slots, len(sample.impressions))
        row[:known] = sample.impressions[slots[:known]]
    return np.maximum(np.diff(counts, axis=0).view(np.int32), 0).astype(np.int64)
