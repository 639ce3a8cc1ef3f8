"""A catalogue and a decider with no learning behind them, so that tests can set any belief."""

import numpy as np

from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.deciding.decider import Decider
from engine.core.messages import Belief, ReachCap, codec
from engine.core.messages.requests import read_requests

NOW = 1_800_000_000_000
HOUR, DAY = 3_600_000, 86_400_000


class Desk:
    def __init__(self, direction="inbound", seed=1, **settings):
        self.direction = direction
        self.catalogue = Catalogue(Settings().changed({"policy": "thompson", **settings}))
        self.decider = Decider(self.catalogue, np.random.default_rng(seed))

    def put(self, **actions):
        given = [
            {"action_id": n, "channel": "c", "direction": self.direction, **a} for n, a in actions.items()
        ]
        assert not self.catalogue.put(codec.encode_items("actions", given), [NOW] * len(given))
        return self

    def configure(self, **changes):
        self.catalogue.configure(self.catalogue.settings_after(changes), NOW)

    def believe(self, name, alpha, beta, scale=1.0, prior=None):
        mean = alpha / (alpha + beta)
        self.decider.update([Belief(name, 0, 0, 0, 0, 0, 0, alpha, beta, mean, 0, 1, 0, scale, prior)], [])

    def earn(self, name, positives):
        self.decider.update([], [ReachCap(name, positives, 0.0, False)])

    def decide(self, requests):
        return self.decider.decide(read(requests), NOW)

    def ask(self, count, **fields):
        return self.decide([fields] * count)

    def one(self, **fields):
        return self.decide([fields])[0]


def read(requests, now_ms=NOW):
    """Typed requests; ids and the channel are filled in where they are left out."""
    given = [{"request_id": n, "customer_id": n, "channel": "c", **r} for n, r in enumerate(requests)]
    decoded = read_requests(codec.encode_items("requests", given), [now_ms] * len(given))
    assert not decoded.refusals
    return decoded.messages


def offered(decision):
    return [offer.action_id for offer in decision.actions]
