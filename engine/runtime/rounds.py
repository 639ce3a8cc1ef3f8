"""Gathers a steady trickle of work into rounds, since a round costs about the same however little it holds."""

_SPARE_ROUNDS = 2
_OPEN_S = 0.01
"""Work that comes this soon after a round has begun is still part of it."""


class Rounds:
    """A token bucket. After a quiet spell a few rounds begin at once, and from then on one in each period."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._begins_s = self._paid_until_s = float("-inf")

    def wait_s(self, now_s: float) -> float:
        """How long work that is ready now waits for its round."""
        if now_s > self._begins_s + _OPEN_S:
            self._begins_s = max(now_s, self._paid_until_s - _SPARE_ROUNDS * self._period_s)
            self._paid_until_s = max(self._paid_until_s, now_s) + self._period_s
        return self.until_next_s(now_s)

    def until_next_s(self, now_s: float) -> float:
        """Zero if no work waits for one."""
        return max(self._begins_s - now_s, 0)
