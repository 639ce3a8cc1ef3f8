"""The messages that this process has lately refused. Their callers are told, but may not be listening."""

from collections import deque

from engine.clock import now_ms
from engine.core.messages.refusals import BadItem
from engine.status import REFUSALS_MS, Finding


class RecentRefusals:
    def __init__(self) -> None:
        self._by_second: deque[list[int]] = deque(maxlen=REFUSALS_MS // 1_000)
        self._latest = ""

    def note(self, refusal: BadItem, messages: int) -> None:
        """One bad message refuses its whole call, which had this many."""
        if not self._by_second or self._by_second[-1][0] != now_ms() // 1_000:
            self._by_second.append([now_ms() // 1_000, 0])
        self._by_second[-1][1] += messages
        self._latest = refusal.refusals[0].detail

    def warnings(self) -> list[Finding]:
        first = (now_ms() - REFUSALS_MS) // 1_000
        count = sum(messages for second, messages in self._by_second if second >= first)
        detail = f"this worker has refused {count:,} of the messages sent over HTTP in the last 5 minutes"
        return [Finding("http_refusals", f"{detail}. The latest: {self._latest}")] if count else []
