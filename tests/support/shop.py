"""Customers whose segment says which action they like, for any `Interface`."""

import itertools

import numpy as np

from engine import Engine, Impression, Request, Response

HOUR_MS, START_MS = 3_600_000, 1_800_000_000_000
SEGMENTS = ACTIONS = ("a", "b", "c")
LIKED, OTHER = 0.15, 0.03
AVERAGE = (LIKED + 2 * OTHER) / 3


def by_segment(customer, action):
    return LIKED if customer["segment"] == action else OTHER


class Shop:
    """Without an engine it makes an `Engine`, whose clock moves an hour with each round."""

    def __init__(self, engine=None, seed=0, channel="web", direction="inbound", window="1h", **settings):
        self.now_ms, self.channel, self.rng = START_MS, channel, np.random.default_rng(seed)
        self.engine = engine or Engine(
            seed=seed, clock=lambda: self.now_ms, **{"predictors": "all"} | settings
        )
        self._action = {"channel": channel, "direction": direction, "response_window": window}
        self._numbers = itertools.count()
        self.put(*ACTIONS)

    def put(self, *names, **fields):
        self.engine.put_actions({"action_id": name} | self._action | fields for name in names)

    def customers(self, count):
        ages, segments = self.rng.integers(18, 80, count).tolist(), self.rng.choice(SEGMENTS, count).tolist()
        return [{"segment": segment, "age": age} for segment, age in zip(segments, ages, strict=True)]

    def ask(self, customers, **fields):
        return self.engine.decide(
            Request(f"r{n}", f"customer-{n}", self.channel, attributes=own, **fields)
            for own, n in zip(customers, self._numbers, strict=False)
        )

    def show(self, customers, rate=by_segment, sent=None, effects=(1,)):
        """Decide and record the impressions. Returns the positives, unsent. `sent` is what the engine is told."""
        decisions, shown, won = self.ask(map(sent or dict, customers), limit=len(effects)), [], []
        for customer, decision in zip(customers, decisions, strict=True):
            for effect, offer in zip(effects, decision.actions, strict=False):
                shown.append(
                    Impression(*(ids := (decision.request_id, decision.customer_id, offer.action_id)))
                )
                if self.rng.random() < effect * rate(customer, offer.action_id):
                    won.append(Response(*ids, "positive"))
        self.engine.record_impressions(shown)
        return won

    def play(self, rounds=4, count=1_500, customers=None, **how):
        for _ in range(rounds):
            won = self.show((customers or self.customers)(count), **how)
            self.now_ms += HOUR_MS // 2
            self.engine.record_responses(won)
            self.now_ms += HOUR_MS // 2
            self.engine.sync()
        return self

    def matched(self, wanted=lambda customer: customer["segment"], sent=dict, customers=None):
        """The share of new customers who are offered the action that is wanted for them."""
        asking = (customers or self.customers)(600)
        pairs = zip(asking, self.ask(map(sent, asking)), strict=True)
        return np.mean([decision.actions[0].action_id == wanted(own) for own, decision in pairs])

    @property
    def report(self):
        return self.engine.predictors()[self.channel]
