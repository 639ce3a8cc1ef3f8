"""Simulated customers. They know each offer's true rate; the engine has to find it out."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from engine.core.messages import Impression, Request, Response
from engine.interface import Interface


class Product(NamedTuple):
    channel: str
    rate: float


PRODUCTS = {
    "gold-card": Product("web", 0.080),
    "travel-cover": Product("web", 0.050),
    "savings": Product("web", 0.040),
    "car-loan": Product("web", 0.025),
    "mortgage": Product("web", 0.015),
    "newsletter": Product("email", 0.040),
    "cashback": Product("email", 0.120),
}
NEWCOMER, LEAVER = "cashback", "travel-cover"

_CUSTOMERS = 1_000_000
_MEDIAN_DELAY_S, _LONGEST_DELAY_S = 0.4, 4.0
_RECENT_ROUNDS = 12


class SimulatedCustomers:
    def __init__(self, engine: Interface, seed: int | None = None) -> None:
        self.shown = self.won = 0
        self.even_split = 0.0
        """The positives to expect from an even split. All three count the web, where no reach cap interferes."""
        self._engine, self._random = engine, np.random.default_rng(seed)
        self._run, self._asked = os.urandom(4).hex(), 0
        self._live: set[str] = set()
        self._answers: list[tuple[float, Response]] = []
        self._recent: deque[Counter[str]] = deque(maxlen=_RECENT_ROUNDS)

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
        decisions = self._engine.decide(list(self._requests(per_channel)))
        shown = [
            Impression(d.request_id, d.customer_id, d.actions[0].action_id)
            for d in decisions
            if d.actions and d.actions[0].action_id in PRODUCTS
        ]
        self._engine.record_impressions(shown)
        self._recent.append(Counter(str(impression.action_id) for impression in shown))
        on_web = sum(count for name, count in self._recent[-1].items() if PRODUCTS[name].channel == "web")
        rates = [PRODUCTS[name].rate for name in self._live if PRODUCTS[name].channel == "web"]
        self.shown += on_web
        self.even_split += on_web * sum(rates) / len(rates)
        delays_s = np.minimum(
            self._random.lognormal(np.log(_MEDIAN_DELAY_S), 0.8, len(shown)), _LONGEST_DELAY_S
        )
        for seen, luck, delay_s in zip(shown, self._random.random(len(shown)), delays_s, strict=True):
            if luck < PRODUCTS[str(seen.action_id)].rate:
                answer = Response(seen.request_id, seen.customer_id, seen.action_id, "positive")
                self._answers.append((now_s + delay_s, answer))
        self.answer(now_s)

    def answer(self, now_s: float) -> None:
        due = [answer for time_s, answer in self._answers if time_s <= now_s]
        self._answers = [(time_s, answer) for time_s, answer in self._answers if time_s > now_s]
        self._engine.record_responses(due)
        self.won += sum(PRODUCTS[str(answer.action_id)].channel == "web" for answer in due)

    def share(self, name: str) -> float:
        """The offer's share of its channel's latest impressions."""
        recent = sum(self._recent, Counter[str]())
        total = sum(
            count for other, count in recent.items() if PRODUCTS[other].channel == PRODUCTS[name].channel
        )
        return recent[name] / total if total else 0.0

    def _requests(self, per_channel: int) -> Iterator[Request]:
        for channel in ("web", "email"):
            for customer in self._random.integers(_CUSTOMERS, size=per_channel).tolist():
                self._asked += 1
                yield Request(f"{self._run}-{self._asked}", f"customer-{customer}", channel)
