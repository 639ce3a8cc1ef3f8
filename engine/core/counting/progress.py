"""How far the inputs have been read. Time comes from the log, never from a worker's clock."""

from bisect import bisect_left

import numpy as np
from msgspec import Struct

from engine.core.arrays import rounded_up
from engine.core.counting.intake import SOURCES


class Mark(Struct, array_like=True, frozen=True):
    """One input partition has been read up to `position`, and with it all that arrived before `time_ms`."""

    topic: str
    topic_id: str
    partitions: int
    partition: int
    position: int
    time_ms: int


class Progress(Struct, array_like=True):
    """The furthest mark of each input partition, as one journal partition has seen them."""

    marks: dict[str, dict[int, Mark]] = {}

    def position(self, topic: str, topic_id: str, partition: int) -> int:
        mark = self.marks.get(topic, {}).get(partition)
        return mark.position if mark and mark.topic_id == topic_id else 0

    def note(self, mark: Mark) -> None:
        marks = self.marks.setdefault(mark.topic, {})
        if marks and next(iter(marks.values())).topic_id != mark.topic_id:
            marks.clear()  # the topic was made anew, so its offsets start again
        old = marks.get(mark.partition)
        if old is None or (mark.position, mark.time_ms) >= (old.position, old.time_ms):
            marks[mark.partition] = mark

    @property
    def watermark_ms(self) -> int:
        """The time that the slowest partition has reached; 0 while any has not been heard from."""
        times_ms = []
        for topic in SOURCES:
            marks = self.marks.get(topic, {}).values()
            if len(marks) < max((mark.partitions for mark in marks), default=1):
                return 0
            times_ms += [mark.time_ms for mark in marks]
        return min(times_ms)


class Horizon(Struct, array_like=True):
    """Which start of a log is no longer needed: all before `offsets[i]` is forgotten after `times_ms[i]`."""

    offsets: list[int] = []
    times_ms: list[int] = []

    def note(self, end_offset: int, forget_ms: int, now_ms: int) -> None:
        """The records up to `end_offset` are needed until `forget_ms`."""
        # Steps of a few percent of the memory's length keep the lists short.
        span_ms = np.array(max(forget_ms - now_ms, 0) * 4)
        forget_ms = int(rounded_up(np.array(forget_ms), span_ms))
        if self.times_ms and forget_ms <= self.times_ms[-1]:
            self.offsets[-1] = end_offset
        else:
            self.offsets.append(end_offset)
            self.times_ms.append(forget_ms)

    def start(self, now_ms: int) -> int:
        """The first offset that is still needed. Drops the steps before it."""
        passed = bisect_left(self.times_ms, now_ms)
        if not passed:
            return 0
        del self.offsets[: passed - 1], self.times_ms[: passed - 1]
        return self.offsets[0]
