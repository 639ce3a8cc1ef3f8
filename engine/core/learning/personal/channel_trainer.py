"""One channel's training: its waiting examples, its sample and its last fit."""

from typing import Literal, NamedTuple

import msgspec
import numpy as np

from engine.core.arrays import NEVER, Arrays, Floats, Rows, stacked
from engine.core.catalogue.predictors import Predictors
from engine.core.counting.entries import EXAMPLE
from engine.core.counting.events import POSITIVE, Events
from engine.core.learning.personal import checks
from engine.core.learning.personal.findings import Findings, State, findings_of
from engine.core.learning.personal.fitting import Fit, Fitting
from engine.core.learning.personal.model import Model
from engine.core.learning.personal.sample import Sample, rows_of
from engine.core.learning.personal.values import Customer, attribute_of, flattened
from engine.core.messages import Attributes

News = Literal["any", "some", "a tenth"]
"""How many new examples, or new positives, make a fit due: one, `_SOME` of the sample, or a tenth of all so far."""

_SOME, _LEAST_EXAMPLES = 0.04, 20
_TENTH = 1 / 11
"""The sample may hold the news already."""
_EVIDENCE = 0.5
"""A model is used once the log of the odds that some attribute has an effect is above this."""
_HELD_OUT = 5
_decode = msgspec.json.Decoder(Attributes).decode


class Trained(NamedTuple):
    """A channel without a model in use has none here. One without a sample has no findings either."""

    channel: int
    model: Model | None
    findings: Findings | None


class ChannelTrainer:
    def __init__(self, channel: int) -> None:
        self.channel, self.sample = channel, Sample()
        self.news = np.zeros(2, np.int64)
        """The examples and the positives that the last fit had not seen."""
        self.forgets_ms = NEVER
        self._waiting: list[tuple[Events, int]] = []
        self._fit: Fit | None = None
        self._state: State = "learning"
        self._fitted = np.zeros(2, np.int64)

    def add(self, examples: Events, arrival_ms: int) -> None:
        rows = examples.rows
        self._waiting.append((examples, arrival_ms))
        self.news += np.sum(rows["sign"] > 0), np.sum((rows["sign"] > 0) & (rows["standing"] == POSITIVE))
        self.forgets_ms = min(self.forgets_ms, max(int(rows["closes_ms"].min()), arrival_ms))

    def has_news(self, enough: News) -> bool:
        if enough == "any" or not self.news.any():
            return bool(self.news.any())
        if enough == "some":
            least = _SOME * self._fitted
        else:
            counts = self.sample.counts()
            positives = float(counts @ self.sample.rows["positive"])
            least = _TENTH * np.array([float(counts.sum()), positives])
        return bool(self.news[0] >= _LEAST_EXAMPLES and (self.news > least).any())

    def take_in(self, predictors: Predictors, most_keys: int) -> None:
        """Move the waiting examples into the sample."""
        if not self._waiting:
            return
        sample, parts, self._waiting = self.sample, self._waiting, []
        examples = stacked([part.rows for part, _ in parts], EXAMPLE)
        rows = rows_of(examples, np.repeat([ms for _, ms in parts], [len(part.rows) for part, _ in parts]))
        added, retracted = examples["sign"] > 0, np.flatnonzero(examples["sign"] < 0)
        # What is taken back is the same impression before its response. Its prediction must stay the old one.
        found, predicted = sample.take_back(rows[retracted])
        earlier = dict(zip(examples["id"][retracted[found], 0].tolist(), predicted.tolist(), strict=True))
        if added.any():
            texts = {key: text for part, _ in parts for key, text in part.predictors.items()}
            start = len(sample)
            sample.add(rows[added], flattened(_customers(examples[added], texts, predictors)))
            if self._fit:
                model, new = self._fit.model, np.arange(start, len(sample))
                cells = model.cells_at(sample.keys_at(model.cells.names, new))
                lifts = model.lifts(cells, examples["slot"][added].astype(np.int64)).tolist()
                sample.rows["predicted"][new] = list(
                    map(earlier.get, examples["id"][added, 0].tolist(), lifts, strict=True)
                )
        sample.take_back(rows[retracted[~found]])
        sample.thin(most_keys, self._rng())

    def train(self, predictors: Predictors, most_keys: int, now_ms: int) -> Trained:
        sample = self.sample
        self.take_in(predictors, most_keys)
        sample.forget(now_ms, lambda name: predictors.has(attribute_of(name)))
        self.news[:], self.forgets_ms = 0, sample.next_forgetting_ms()
        if not len(sample):
            return Trained(self.channel, None, None)
        weights = sample.thin(most_keys, self._rng())
        self._fitted[:] = len(sample), sample.rows["positive"].sum()
        if np.isnan(sample.rows["predicted"]).mean() > 0.9:
            self._predict_held_out(weights)
        fitted = Fitting(sample, weights, self._fit, self._rng()).run()
        self._fit = fit = fitted[0] if fitted else None
        self._state = state = self._judged(fit) if fit else "learning"
        model = fit.model if fit and state == "in_use" else None
        return Trained(self.channel, model, findings_of(state, sample, fitted, now_ms))

    def dump(self) -> dict[str, Arrays]:
        """Waiting examples must have been taken in."""
        own = {"news": self.news, "fitted": self._fitted, "forgets_ms": np.array(self.forgets_ms)}
        own["state"] = np.array(self._state)
        return {"own": own, "sample": self.sample.dump(), "fit": self._fit.dump() if self._fit else {}}

    def load(self, parts: dict[str, Arrays]) -> None:
        own = parts["own"]
        self.news, self._fitted, self.forgets_ms = own["news"], own["fitted"], int(own["forgets_ms"])
        self._state = own["state"].item()
        self.sample.load(parts["sample"])
        self._fit = Fit.load(parts["fit"]) if parts.get("fit") else None

    def _judged(self, fit: Fit) -> State:
        """A fit's own evidence is lost just after a change, and understated when an effect is all or nothing."""
        verdict, evident = checks.against_none(self.sample), fit.evidence > _EVIDENCE
        if verdict == "worse":
            return "worse" if evident or self._state != "learning" else "learning"
        return "in_use" if evident or verdict == "better" else "learning"

    def _predict_held_out(self, weights: Floats) -> None:
        """A history that came all at once had no model to test. So fit one without a part of it, and test that."""
        rows = self.sample.rows
        held = rows["tag"] % _HELD_OUT == 0
        if not held.all() and (fitted := Fitting(self.sample, weights * ~held, None, self._rng()).run()):
            self._fit, cells = fitted
            rows["predicted"][held] = self._fit.model.lifts(cells[held], rows["slot"][held].astype(np.int64))

    def _rng(self) -> np.random.Generator:
        """The same examples give the same model."""
        return np.random.default_rng([len(self.sample), int(self.sample.rows["tag"].sum())])


def _customers(examples: Rows, texts: dict[int, bytes], predictors: Predictors) -> list[Customer]:
    """An impression's own predictors win over its decision's. One that has been dropped since is left out."""
    known = {key: predictors.of(_decode(text)) or {} for key, text in texts.items()}
    pairs = (map(known.get, own) for own in examples["predictors"].T.tolist())
    return [
        decided | own if decided and own else decided or own or {}
        for decided, own in zip(*pairs, strict=True)
    ]
