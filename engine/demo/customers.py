"""Simulated customers. They ask the engine for offers, answer at their true rates, and keep the score."""

from collections import Counter, defaultdict, deque

import numpy as np

from engine.core.messages import Impression, Request, Response
from engine.demo.market import PRODUCTS, visitors
from engine.interface import Interface

_MEDIAN_DELAY_S, _LONGEST_DELAY_S = 0.4, 4.0
_RECENT_S = 2.0


class SimulatedCustomers:
    def __init__(self, engine: Interface, seed: int | None = None) -> None:
        self.shown = self.won = 0
        """Both count the web, where no reach cap interferes."""
        self._engine, self._random = engine, np.random.default_rng(seed)
        self._run, self._asked = self._random.bytes(4).hex(), 0
        self._live: set[str] = set()
        self._answers: list[tuple[float, Response]] = []
        self._recent: deque[tuple[float, Counter[tuple[int, str]]]] = deque()
        """The latest rounds: each one's time, and its impressions by segment and offer."""
        self._served: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
        """Web impressions by segment, for each set of web offers that has been live."""

    def launch(self, name: str, min_reach: float | None = None) -> None:
        channel = PRODUCTS[name].channel
        direction = "inbound" if channel == "web" else "outbound"
        action = {"action_id": name, "channel": channel, "direction": direction, "min_reach": min_reach}
        self._engine.put_actions([action | {"status": "active", "response_window": "10s"}])
        self._live.add(name)

    def retire(self, name: str) -> None:
        self._engine.retire(name)
        self._live.discard(name)

    def visit(self, per_channel: int, now_s: float) -> None:
        """Ask for offers, show them, and send the answers that are due."""
        channels = ["web", "email"] * per_channel
        customers = visitors(len(channels), self._random)
        requests = [
            Request(f"{self._run}-{number}", customer.customer_id, channel, attributes=customer.attributes)
            for number, (customer, channel) in enumerate(zip(customers, channels, strict=True), self._asked)
        ]
        self._asked += len(requests)
        shown = [
            (customer.segment, Impression(d.request_id, d.customer_id, d.actions[0].action_id))
            for customer, d in zip(customers, self._engine.decide(requests), strict=True)
            if d.actions and d.actions[0].action_id in PRODUCTS
        ]
        self._engine.record_impressions([seen for _, seen in shown])
        self._recent.append((now_s, Counter((segment, str(seen.action_id)) for segment, seen in shown)))
        while self._recent[0][0] < now_s - _RECENT_S:
            self._recent.popleft()
        on_web = [segment for segment, seen in shown if PRODUCTS[str(seen.action_id)].channel == "web"]
        self.shown += len(on_web)
        self._served[self._web_offers()].update(on_web)
        delays_s = np.minimum(
            self._random.lognormal(np.log(_MEDIAN_DELAY_S), 0.8, len(shown)), _LONGEST_DELAY_S
        )
        for (segment, seen), delay_s in zip(shown, delays_s, strict=True):
            if self._random.random() < PRODUCTS[str(seen.action_id)].rates[segment]:
                answer = Response(seen.request_id, seen.customer_id, seen.action_id, "positive")
                self._answers.append((now_s + delay_s, answer))
        self.answer(now_s)

    def answer(self, now_s: float) -> None:
        due = [answer for time_s, answer in self._answers if time_s <= now_s]
        self._answers = [(time_s, answer) for time_s, answer in self._answers if time_s > now_s]
        self._engine.record_responses(due)
        self.won += sum(PRODUCTS[str(answer.action_id)].channel == "web" for answer in due)

    def shares(self, channel: str, segment: int | None = None) -> dict[str, float]:
        """Each live offer's share of the latest impressions, in one segment or in all. The largest is first."""
        counts = Counter[str]()
        for _, shown in self._recent:
            for (own, name), count in shown.items():
                if name in self._live and PRODUCTS[name].channel == channel and segment in (None, own):
                    counts[name] += count
        return {name: count / counts.total() for name, count in counts.most_common()}

    def best_offer(self, segment: int) -> str:
        """The live web offer with the highest true rate in a segment."""
        return max(self._web_offers(), key=lambda name: PRODUCTS[name].rates[segment])

    def one_for_all(self) -> float:
        """The positives to expect if the same web customers had all got the one live offer that is best overall."""
        return sum(
            max(sum(PRODUCTS[name].rates[own] * count for own, count in served.items()) for name in offers)
            for offers, served in self._served.items()
        )

    def _web_offers(self) -> tuple[str, ...]:
        return tuple(sorted(name for name in self._live if PRODUCTS[name].channel == "web"))
