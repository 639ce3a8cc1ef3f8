"""The work that every contender gets, and the right answer to it, worked out without the engine."""

import json
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from benchmarks.harness import Record

WINDOW_MS = 3_600_000
COLUMNS = ("impressions", "positives", "negatives", "late")
IMPRESSION, POSITIVE, NEGATIVE = range(3)

_CHUNK = 50_000
_NEVER = np.iinfo(np.int32).max
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Style(NamedTuple):
    """How events are spelled."""

    request: str = "%016x"
    customer: str = "customer-%d"
    customers: int = 5_000_000
    times: Literal["epoch", "rfc-3339"] | None = "epoch"
    frame: bytes = b""


def action_names(count: int) -> list[str]:
    return [f"offer-{number}" for number in range(count)]


def catalogue(count: int, **fields: object) -> list[dict]:
    return [{"action_id": n, "channel": "web", "direction": "inbound", **fields} for n in action_names(count)]


def ruled_attributes(number: int) -> dict:
    """One customer's, for the rules of `ruled_catalogue`. They repeat after 244 customers."""
    return {"age": 20 + number % 61, "region": "abcd"[number % 4]}


def ruled_catalogue(count: int) -> list[dict]:
    """Each action has two conditions."""
    actions = catalogue(count)
    for number, action in enumerate(actions):
        action["eligibility"] = [
            {"attribute": "age", "op": ">=", "value": 18 + number % 40},
            {"attribute": "region", "op": "!=", "value": "abcd"[number % 4]},
        ]
    return actions


def response_rates(actions: int) -> np.ndarray:
    return np.minimum(np.random.default_rng(actions).lognormal(np.log(0.05), 0.5, actions), 1)


class Events:
    """Impressions in order, and a response to about a fifth of them, some 50,000 impressions later.

    One response in ten comes before its impression, one in fifty is timed after the window, and 3% of all
    events come again. Different seeds give different ids.
    """

    def __init__(self, ids: int, actions: int = 100, style: Style = Style(), seed: int = 0) -> None:  # noqa: B008
        rng = np.random.default_rng(seed)
        self.ids, self.actions, self.style, self._seed = ids, actions, style, seed
        self._start_ms = time.time_ns() // 1_000_000
        self._action_of = rng.integers(actions, size=ids, dtype=np.int32)
        luck, shown = rng.random(ids, np.float32), np.arange(ids, dtype=np.int32)
        liked, disliked = shown[luck < response_rates(actions)[self._action_of]], shown[luck > 0.85]
        numbers = np.concatenate([shown, liked, disliked])
        kinds = np.repeat(np.int8([IMPRESSION, POSITIVE, NEGATIVE]), [ids, len(liked), len(disliked)])

        count, gap = len(numbers) - ids, min(50_000, ids / 20)
        delays_ms = rng.integers(1_000, 600_000, count) + WINDOW_MS * (rng.random(count) < 0.02)
        times_ms, places = numbers // 100, numbers.astype(np.float32)
        times_ms[ids:] += delays_ms
        places[ids:] += rng.exponential(gap, count) * rng.choice([1, -1], count, p=[0.9, 0.1])
        again = rng.integers(len(numbers), size=len(numbers) * 3 // 100)
        places = np.concatenate([places, places[again] + rng.exponential(gap, len(again)).astype(np.float32)])
        order = np.concatenate([np.arange(len(numbers)), again])[np.argsort(places)]
        self._numbers, self._kinds, self._times_ms = numbers[order], kinds[order], times_ms[order]

    def __len__(self) -> int:
        return len(self._numbers)

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[list[Record]]:
        """The records, keyed by action: that lets the peers count without repartitioning."""
        style, stop = self.style, len(self) if stop is None else stop
        head = f'{{"request_id":"{style.request}","customer_id":"{style.customer}","action_id":"%s"'
        tail = {"epoch": ',"time":%d}', "rfc-3339": ',"time":"%s"}', None: "%.0a}"}[style.times]
        outcomes = ("", ',"outcome":"positive"', ',"outcome":"negative"')
        forms = [style.frame + (head + outcome + tail).encode() for outcome in outcomes]
        topics, names = ("impressions", "responses", "responses"), np.bytes_(action_names(self.actions))
        for first in range(start, stop, _CHUNK):
            part = slice(first, min(first + _CHUNK, stop))
            numbers, times = self._numbers[part], self._times_ms[part].astype(np.int64) + self._start_ms
            if style.times == "rfc-3339":
                times = np.datetime_as_string(times.astype("datetime64[ms]"), timezone="UTC").astype(bytes)
            requests = (numbers.astype(np.uint64) + np.uint64(self._seed << 32)) * _SCRAMBLE
            customers = (requests >> np.uint64(20)) % np.uint64(style.customers)
            columns = self._kinds[part], requests, customers, names[self._action_of[numbers]], times
            yield [
                (topics[kind], action, forms[kind] % (request, customer, action, at))
                for kind, request, customer, action, at in zip(*(c.tolist() for c in columns), strict=True)
            ]

    def recount(self, stop: int | None = None) -> np.ndarray:
        """`COLUMNS` for each action, after the first `stop` events, while no window has closed."""
        earliest = np.full((3, self.ids), _NEVER, np.int32)
        np.minimum.at(earliest, (self._kinds[:stop], self._numbers[:stop]), self._times_ms[:stop])
        shown, liked, disliked = earliest != _NEVER
        positive = shown & liked & (earliest[POSITIVE] - earliest[IMPRESSION] <= WINDOW_MS)
        masks = shown, positive, shown & disliked & ~positive, shown & liked & ~positive
        return np.stack([np.bincount(self._action_of[m], minlength=self.actions) for m in masks], axis=1)


def requests(start: int, stop: int, extras: list[dict] | None = None) -> Iterator[list[Record]]:
    """Requests whose ids end in their numbers. They take turns to carry the fields of one of the `extras`."""
    form = b'{"request_id":"request-%d","customer_id":"%s","channel":"web"%s'
    tails = [b"," + json.dumps(extra).encode()[1:] for extra in extras or ()] or [b"}"]
    for first in range(start, stop, _CHUNK):
        numbers = range(first, min(first + _CHUNK, stop))
        customers = [b"customer-%d" % (number * 2_654_435_761 % 5_000_000) for number in numbers]
        yield [
            ("requests", customer, form % (number, customer, tails[number % len(tails)]))
            for number, customer in zip(numbers, customers, strict=True)
        ]
