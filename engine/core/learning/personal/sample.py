"""One channel's training sample: a bounded, weighted choice of its examples, which names no customer."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import NEVER, Arrays, Floats, Ints, Mask, Rows, stacked
from engine.core.counting.events import POSITIVE
from engine.core.counting.history import buckets_of
from engine.core.learning.personal.values import MISSING, OTHER_TEXT, Customer, Keys, keys_of, labels_of
from engine.core.messages import limits
from engine.core.messages.times import DAY_MS

KEPT_MS = 180 * DAY_MS
"""How long after its arrival an example may stay."""

ROW = np.dtype(
    [
        ("time_ms", "<i8"),
        ("closes_ms", "<i8"),
        ("arrival_ms", "<i8"),
        ("slot", "<u4"),
        ("chance", "<f4"),  # that it had of staying in the sample
        ("predicted", "<f4"),  # its lift under a model that had not seen it; NaN if there was none
        ("kept", "<f4"),  # how much it still counts, given the changes of taste since
        ("position", "<u2"),
        ("tag", "<u2"),  # 12 bits of the id's hash: enough to take an example back, too few to name anyone
        ("customer", "u1"),  # 8 bits of the customer's hash, to count customers
        ("positive", "?"),
        ("blurred", "?"),
    ]
)
_SAME = ("time_ms", "slot", "position", "tag", "customer", "positive")
_MOST_ROWS = 400_000
_NEGATIVES_EACH = 6
"""A full sample keeps this many negatives for each positive. More would add little."""
_BANDS_A_DOUBLING = 2
_LEAST_SHARE = 0.003
"""An attribute that fewer examples have is not kept, so names that are ids take no room."""
_SHARED_BY, _BLUR_STEPS = 3, 128
_CHUNK_KEYS, _TYPED_BY = 1 << 20, 500


class Sample:
    def __init__(self) -> None:
        self.rows: Rows = np.zeros(0, ROW)
        self.keys: dict[str, Keys] = {}
        """By attribute, one for each row."""
        self.labels: dict[int, str] = {}
        self.booleans: set[str] = set()
        """The attributes that last came as true or false."""

    def __len__(self) -> int:
        return len(self.rows)

    def keys_at(self, names: Sequence[str], which: Ints) -> Keys:
        """Row by name."""
        keys = np.full((len(which), len(names)), MISSING, np.int32)
        for column, name in enumerate(names):
            if name in self.keys:
                keys[:, column] = self.keys[name][which]
        return keys

    def counts(self) -> Floats:
        """How many examples each row stands for."""
        return 1 / self.rows["chance"].astype(np.float64)

    def take_back(self, retracted: Rows) -> tuple[Mask, Floats]:
        """Remove one row for each of these that is here. Returns which are, and what was predicted for those."""
        if not len(retracted):
            return np.zeros(0, np.bool_), np.zeros(0)
        own, wanted = _identities(self.rows), _identities(retracted)
        near = np.flatnonzero(np.isin(own, wanted))
        _, here, there = np.intersect1d(_numbered(own[near]), _numbered(wanted), return_indices=True)
        predicted = self.rows["predicted"][near[here[np.argsort(there)]]]
        self._keep(~np.isin(np.arange(len(self)), near[here]))
        return np.isin(np.arange(len(retracted)), there), predicted

    def add(self, rows: Rows, customers: Sequence[Customer]) -> None:
        given = Counter(chain.from_iterable(customers))
        least = max(_LEAST_SHARE * len(rows), 2)
        new = [name for name, count in given.most_common() if count >= least and name not in self.keys]
        new = [name for name in new if len(name) <= limits.ID_LENGTH]
        for name in new[: limits.ATTRIBUTES - len(self.keys)]:
            self.keys[name] = np.full(len(self), MISSING, np.int32)
        names, step = list(self.keys), _CHUNK_KEYS // (len(self.keys) + 1)
        keys = np.concatenate([keys_of(customers[at : at + step], names) for at in range(0, len(rows), step)])
        self.rows = stacked([self.rows, rows], ROW)
        for name, column in zip(names, keys.T, strict=True):
            self.keys[name] = np.concatenate([self.keys[name], column])
            if not given[name] and np.mean(self.keys[name] != MISSING) < _LEAST_SHARE:
                del self.keys[name]
        latest = {name: value for customer in customers[-_TYPED_BY:] for name, value in customer.items()}
        self.booleans = {
            n for n in self.keys if (type(latest[n]) is bool if n in latest else n in self.booleans)
        }
        if not self.labels.keys() >= set(_distinct(keys[(keys > OTHER_TEXT) & (keys < MISSING)]).tolist()):
            self.labels = labels_of(customers) | self.labels

    def thin(self, most_keys: int, rng: np.random.Generator) -> Floats:
        """Drop rows at random until the sample fits. Returns the weights with which to fit the rest.

        Examples are of one kind if they share their action and about the same predicted lift. The latest of a kind
        all stay, and older ones in inverse proportion to how many have come since. So old tastes fade, while what
        was learned by exploring, which is seldom repeated, is kept. Positives stay for longer, and the negatives'
        weights make up for that.
        """
        rows, most = self.rows, min(_MOST_ROWS, most_keys // (len(self.keys) + ROW.itemsize // 4))
        if (counts := self.counts()).sum() <= most:
            return counts
        bands = np.nan_to_num(np.log2(rows["predicted"] + 1e-3) * _BANDS_A_DOUBLING, nan=-100).round()
        _, kinds = np.unique(rows["slot"] * 256.0 + bands, return_inverse=True)
        stretches, width = self.stretches(), kinds.max() + 1
        table = np.bincount(stretches * width + kinds, counts, (stretches.max() + 1) * width)
        since = np.cumsum(table.reshape(-1, width)[::-1], axis=0)[::-1][stretches, kinds]
        positives, all_rows = np.bincount(kinds, counts * rows["positive"]), np.bincount(kinds, counts)
        favour = np.maximum((all_rows - positives) / (_NEGATIVES_EACH * positives + 1), 1)[kinds]
        wanted = np.where(rows["positive"], favour, 1) / since
        # Counted from all examples, not from the rows that are left, so that thinning again changes nothing.
        scale = _largest(lambda scale: float(np.minimum(wanted * scale, 1) @ counts) <= most)
        chances = np.minimum(wanted * scale, rows["chance"])
        stay = rng.random(len(rows)) * rows["chance"] < chances
        rows["chance"] = chances
        self._keep(stay)
        weights: Floats = (np.minimum(favour * scale / since, 1) / chances)[stay]
        return weights

    def forget(self, now_ms: int, allowed: Callable[[str], bool]) -> None:
        """Drop old rows and attributes that are no longer predictors, and blur the rows whose windows have closed."""
        self.keys = {name: keys for name, keys in self.keys.items() if allowed(name)}
        self._keep((self.rows["arrival_ms"] >= now_ms - KEPT_MS) & bool(self.keys))
        self.booleans &= self.keys.keys()
        closed = np.flatnonzero(~self.rows["blurred"] & (self.rows["closes_ms"] < now_ms))
        self.rows["blurred"][closed], texts = True, set[int]()
        for keys in self.keys.values():
            if len(closed):
                pairs = _distinct(keys.astype(np.int64) << 8 | self.rows["customer"])
                values, customers = np.unique(pairs >> 8, return_counts=True)
                if len(rare := closed[customers[values.searchsorted(keys[closed])] < _SHARED_BY]):
                    keys[rare] = _blurred(keys[rare], keys)
            texts.update(_distinct(keys[keys > OTHER_TEXT]).tolist())
        self.labels = {key: self.labels[key] for key in sorted(texts & self.labels.keys())}

    def next_forgetting_ms(self) -> int:
        """When `forget` next has something to do."""
        expires_ms = int(self.rows["arrival_ms"].min(initial=NEVER - KEPT_MS)) + KEPT_MS
        return int(self.rows["closes_ms"][~self.rows["blurred"]].min(initial=expires_ms))

    def stretches(self) -> Ints:
        """Each row's stretch of time, counted from the oldest. They are the buckets of the beliefs' history."""
        times_ms = np.maximum(self.rows["time_ms"], 0)
        buckets = buckets_of(times_ms, int(times_ms.max()))
        latest_ms = np.full(buckets.max() + 1, -1)
        latest_ms[buckets] = times_ms
        return np.unique(latest_ms[latest_ms >= 0]).searchsorted(latest_ms)[buckets]

    def dump(self) -> Arrays:
        texts = np.frombuffer(
            msgspec.msgpack.encode((list(self.keys), self.labels, sorted(self.booleans))), np.uint8
        )
        return {"rows": self.rows, "texts": texts} | {str(n): own for n, own in enumerate(self.keys.values())}

    def load(self, arrays: Arrays) -> None:
        names, self.labels, booleans = msgspec.msgpack.decode(arrays["texts"].tobytes())
        self.booleans = set(booleans)
        self.rows, self.keys = arrays["rows"], {name: arrays[str(n)] for n, name in enumerate(names)}

    def _keep(self, which: Mask) -> None:
        if not which.all():
            self.rows = self.rows.compress(which)
            for name, keys in self.keys.items():
                self.keys[name] = keys[which]


def rows_of(examples: Rows, arrivals_ms: Ints) -> Rows:
    rows = np.zeros(len(examples), ROW)
    for field in ("time_ms", "closes_ms", "slot", "position"):
        rows[field] = examples[field]
    rows["tag"], rows["customer"] = examples["id"][:, 0] >> np.uint64(52), examples["customer"] & 0xFF
    rows["positive"], rows["arrival_ms"] = examples["standing"] == POSITIVE, arrivals_ms
    rows["chance"], rows["kept"], rows["predicted"] = 1, 1, np.nan
    return rows


def _distinct[A: NDArray[Any]](values: A) -> A:
    """Asked for counts, `unique` sorts, which is twenty times quicker than its hash table."""
    return cast(A, np.unique(values, return_counts=True)[0])


def _identities(rows: Rows) -> Ints:
    mixed = np.zeros(len(rows), np.int64)
    for field in _SAME:
        mixed = (mixed + rows[field]) * 0x2545F4914F6CDD1D
    return mixed


def _numbered(identities: Ints) -> Ints:
    """Equal identities made distinct, by adding 0, 1, 2 and so on."""
    order = np.argsort(identities, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order)) - identities[order].searchsorted(identities[order])
    return identities + numbers


def _blurred(rare: Keys, column: Keys) -> Keys:
    """Text becomes other text, and a number becomes one that its neighbours in the column get too."""
    numbers = np.sort(column[column < OTHER_TEXT])
    step = max(len(numbers) // _BLUR_STEPS, 2 * _SHARED_BY)
    middles = np.append(numbers[step // 2 :: step], np.int32(MISSING))
    places = np.minimum(numbers.searchsorted(rare) // step, max(len(middles) - 2, 0))
    return np.where(rare < OTHER_TEXT, middles[places], np.where(rare == MISSING, rare, OTHER_TEXT))


def _largest(fits: Callable[[float], bool]) -> float:
    """About the largest number that fits, by halving the range of its logarithm."""
    low, high = -10.0, 40.0
    for _ in range(12):
        low, high = ((low + high) / 2, high) if fits(2 ** ((low + high) / 2)) else (low, (low + high) / 2)
    return float(2**low)
