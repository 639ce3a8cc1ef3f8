"""Worlds in which customers differ: public tables of attributes, and each customer's true rate for each action.

The rates are made up from the attributes, or a table's class label names the action that the customer likes.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
from scipy.special import expit, logit
from scipy.stats import rankdata

ROUNDS = 50
Table = dict[str, np.ndarray]

_LEFT_OUT = {
    "adult": ("fnlwgt", "capital_gain", "capital_loss", "native_country"),
    "hillstrom": ("segment", "visit", "conversion", "spend"),
}


class World(NamedTuple):
    attributes: Table
    rates: np.ndarray
    """Customer by action."""
    requests: int = 2_400
    """In each round."""
    window: int = 1
    """A positive takes up to this many rounds to come."""
    later_rates: np.ndarray | None = None
    """From half way on."""
    starts: np.ndarray | int = 0
    """By action, its first round."""

    def play(self, player, seed: int) -> float:
        """The expected positives lost against each customer's best action."""
        rng, lost = np.random.default_rng([seed, 1]), 0.0
        chances = 0.7 ** np.arange(self.window)
        for now in range(ROUNDS):
            rates = self.later_rates if self.later_rates is not None and now >= ROUNDS // 2 else self.rates
            live = np.flatnonzero(np.broadcast_to(self.starts, rates.shape[1]) <= now)
            customers = rng.integers(len(rates), size=self.requests)
            chosen = player.choose(now, customers, live)
            lost += (rates[customers][:, live].max(axis=1) - rates[customers, chosen]).sum()
            won = rng.random(self.requests) < rates[customers, chosen]
            delays = rng.choice(self.window, self.requests, p=chances / chances.sum())
            player.learn(now, customers, chosen, np.where(won, now + delays, np.inf))
        return lost


def is_number(column: np.ndarray) -> bool:
    return column.dtype.kind in "if"


@cache
def _table(folder: Path, name: str) -> Table:
    found = duckdb.read_csv(str(folder / f"{name}.csv.gz")).limit(50_000).fetchnumpy()
    kept = {key: np.asarray(own) for key, own in found.items() if key not in _LEFT_OUT.get(name, ())}
    return {key: own if is_number(own) else own.astype(str) for key, own in kept.items()}


def _shapes(table: Table, count: int, rng) -> list[np.ndarray]:
    """Effects of some columns, with mean 0 and deviation 1: a slope, a bump or a step, or a value for each level."""
    shapes = []
    for name in rng.choice(list(table), count, replace=False):
        levels, codes = np.unique(table[name], return_inverse=True)
        shape = rng.normal(size=len(levels))[codes]
        if is_number(levels) and len(levels) > 2:
            rank = rankdata(codes) / len(codes)
            bump, step = np.exp(-16 * (rank - rng.uniform(0.2, 0.8)) ** 2), rank > rng.uniform(0.3, 0.7)
            shape = (rank, bump, step)[rng.integers(3)] * rng.choice([-1.0, 1.0])
        shapes.append(np.clip((shape - shape.mean()) / (shape.std() + 1e-9), -2.5, 2.5))
    return shapes


def _alike(table, actions, rng):
    return np.zeros((1, actions))


def _additive(table, actions, rng, size=0.35, columns=3):
    return size * np.column_stack([sum(_shapes(table, columns, rng)) for _ in range(actions)])


def _segments(table, actions, rng):
    segments = []
    while len(segments) < actions:
        shapes = _shapes(table, rng.integers(2, 4), rng)
        inside = np.all([shape > np.quantile(shape, 0.45) for shape in shapes], axis=0)
        if 0.05 < inside.mean() < 0.3:
            segments.append(inside)
    return 1.4 * np.column_stack(segments)


def _latent(table, actions, rng):
    tastes = np.column_stack([np.tanh(sum(_shapes(table, 3, rng))) for _ in range(4)])
    return tastes @ rng.normal(0, 0.5, (4, actions))


def _made_up(name, tastes, folder, rng, actions=10, rate=0.02, shared=0.3, useless=0, drifts=False, **more):
    table = _table(folder, name)
    keenness = shared * sum(_shapes(table, 3, rng))[:, None]

    def rates():
        return expit(logit(rate) + 0.3 * rng.normal(size=actions) + keenness + tastes(table, actions, rng))

    first, later = rates(), rates()
    # Half of the actions change both their level and who likes them.
    later = np.where(np.arange(actions) % 2, later, first) if drifts else None
    noise = {
        f"noise{n}": rng.normal(size=len(first)).round(3) if n % 2 else rng.choice(list("abcdef"), len(first))
        for n in range(useless)
    }
    return World(table | noise, first, later_rates=later, **more)


def _labelled(name, label, folder, rng, liked=0.12, other=0.015, **more):
    table = dict(_table(folder, name))
    classes, codes = np.unique(table.pop(label), return_inverse=True)
    return World(table, np.where(codes[:, None] == np.arange(len(classes)), liked, other), **more)


_LAUNCHES = np.array([0] * 6 + [6, 12, 18, 24, 30, 36])
_adult, _hillstrom = partial(_made_up, "adult"), partial(_made_up, "hillstrom")

FAMILIES: dict[str, dict[str, Callable[..., World]]] = {
    "tuning": {
        "no effect": partial(_adult, _alike, shared=0),
        "shared effect": partial(_adult, _alike),
        "additive": partial(_adult, _additive),
        "segments": partial(_adult, _segments),
        "latent, 30 actions": partial(_adult, _latent, actions=30),
        "50 useless columns": partial(_adult, _additive, useless=50),
        "pendigits": partial(_labelled, "pendigits", "class"),
        "shuttle": partial(_labelled, "shuttle", "Class"),
        "pendigits, no noise": partial(_labelled, "pendigits", "class", liked=1.0, other=0.0, requests=400),
        "delay": partial(_adult, _additive, window=8),
        "drift": partial(_adult, _additive, drifts=True),
        "launches": partial(_adult, _segments, actions=12, starts=_LAUNCHES),
        "pendigits, 10 times the traffic": partial(_labelled, "pendigits", "class", requests=24_000),
    },
    "unseen": {
        "many weak effects": partial(_hillstrom, partial(_additive, size=0.15, columns=6), actions=16, rate=0.015),
        "shoppers' segments": partial(_hillstrom, _segments, actions=6, rate=0.04),
        "relationship": partial(_labelled, "adult", "relationship", liked=0.06, other=0.02),
        "latent, delay and launches": partial(_hillstrom, _latent, actions=12, window=6, starts=_LAUNCHES),
        "drifting segments": partial(_made_up, "shuttle", _segments, actions=8, rate=0.03, drifts=True),
        "segments, 10 times the traffic": partial(_adult, _segments, requests=24_000),
    },
    "useless": {
        "no effect, 60 columns": partial(_adult, _alike, shared=0, useless=50),
        "no effect, 30 actions": partial(_hillstrom, _alike, shared=0, actions=30),
        "no effect, delay and drift": partial(_adult, _alike, shared=0, window=6, drifts=True),
        "no effect, launches": partial(_hillstrom, _alike, shared=0, actions=12, starts=_LAUNCHES),
    },
}  # fmt: skip
WORLDS = {name: make for family in FAMILIES.values() for name, make in family.items()}
