"""The trainer on any examples: its sample is exact, bounded and anonymous, and it survives a save."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.counting import ledger
from engine.core.counting.intake import read_events
from engine.core.learning.personal import trainer as trainer_module
from engine.core.learning.personal.cells import Cells, firsts_for
from engine.core.learning.personal.checks import against_none
from engine.core.learning.personal.model import Model
from engine.core.learning.personal.sample import ROW, Sample
from engine.core.learning.personal.trainer import Trainer
from engine.core.learning.personal.values import MISSING, OTHER_TEXT, flattened, keys_of, number_of
from engine.core.messages import codec
from engine.core.store import DictStore

START_MS, HOUR_MS = 1_800_000_000_000, 3_600_000
NUMBERS = st.integers(-(10**40), 10**40) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = NUMBERS | st.booleans() | st.none() | st.text(max_size=4) | st.lists(st.text(max_size=2), max_size=3)
CUSTOMERS = st.dictionaries(st.sampled_from(["x", "X", "y", "", "a, b", "é"]), VALUES, min_size=1)


class Feed:
    """The real ledger in front of a trainer."""

    def __init__(self):
        self.catalogue, self.store = Catalogue(Settings.first({"predictors": "all"})), DictStore()
        puts = [{"action_id": n, "channel": "web", "direction": "inbound"} for n in range(3)]
        self.catalogue.put(codec.encode_items("actions", puts), [START_MS] * 3)
        self.trainer, self.now_ms = Trainer(), START_MS

    def send(self, kind, messages):
        events = read_events(
            kind, [json.dumps(own).encode() for own in messages], self.now_ms, self.catalogue
        ).events
        posting = ledger.post(events, self.store, self.catalogue)
        self.store.write(posting.writes)
        self.trainer.add(
            ledger.with_predictors(posting.examples, events, self.store), self.catalogue, self.now_ms
        )

    def show(self, customers, won, first=0):
        ids = [
            {"request_id": n, "customer_id": f"c{n}", "action_id": n % 3}
            for n in range(first, first + len(customers))
        ]
        self.send(
            "impressions", [own | {"attributes": sent} for own, sent in zip(ids, customers, strict=True)]
        )
        self.send(
            "responses", [own | {"outcome": "positive"} for own, yes in zip(ids, won, strict=True) if yes]
        )

    def train(self):
        return list(self.trainer.train(self.now_ms, "any"))

    @property
    def sample(self):
        return self.trainer._channels[0].sample


@given(st.lists(st.integers(-(2**24), 2**24), min_size=1))
def test_keys_sort_as_their_numbers_do(numbers):
    keys = keys_of([{"x": number / 8} for number in sorted(numbers)], ["x"]).ravel()
    assert (np.diff(keys.astype(np.int64)) >= 0).all() and keys.max() < OTHER_TEXT
    assert [number_of(key) * 8 for key in keys] == sorted(numbers)


@given(st.lists(CUSTOMERS, min_size=1, max_size=8), st.lists(CUSTOMERS, min_size=1, max_size=8))
def test_any_value_falls_in_the_cell_that_a_plain_search_finds(known, new):
    names = ["x", "y"]
    firsts = dict(zip(names, map(firsts_for, keys_of(flattened(known * 20), names).T), strict=True))
    cells, keys = Cells.joined(firsts), keys_of(flattened(known + new), names)
    for key, cell, number in zip(
        keys.ravel().tolist(), cells.of(keys).ravel(), [0, 1] * len(keys), strict=True
    ):
        own = firsts[names[number]].tolist()
        first = max(f for f in own if f <= key) if key < OTHER_TEXT else key if key in own else OTHER_TEXT
        assert cell == cells.starts[number] + own.index(first)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.lists(CUSTOMERS, min_size=1, max_size=5), st.integers(1, 90), st.floats(0, 1), st.booleans()
        ),
        min_size=1,
        max_size=4,
    )
)
@pytest.mark.filterwarnings("error")
def test_any_batches_train_and_give_finite_lifts(batches):
    feed, rng, seen = Feed(), np.random.default_rng(0), 0
    for kinds, times, rate, restart in batches:
        customers = kinds * times
        feed.show(customers, [rng.random() < rate * (own is kinds[0]) for own in customers], seen)
        seen, feed.now_ms = seen + len(customers), feed.now_ms + HOUR_MS * times
        if restart:
            dumped, feed.trainer = feed.trainer.dump(), Trainer()
            feed.trainer.load(dumped)
        for _, model, findings in feed.train():
            assert not findings or findings.summary.examples <= seen
            if model:
                model = Model.load(model.dump())
                lifts = model.lifts(model.cells_of(kinds), np.zeros(len(kinds), np.int64))
                assert np.isfinite(lifts).all() and (lifts > 0).all()


@settings(max_examples=25)
@given(st.randoms(use_true_random=False))
def test_order_repeats_and_batches_do_not_change_the_sample(random):
    ids = [{"request_id": n, "customer_id": n, "action_id": n % 3, "time": START_MS} for n in range(120)]
    events = [("impressions", own | {"attributes": {"x": own["customer_id"] % 4}}) for own in ids]
    events += [("responses", own | {"outcome": "positive"}) for own in ids[::5]]
    events += [("responses", own | {"outcome": "negative"}) for own in ids[::7]]
    shuffle = np.random.default_rng(random.getrandbits(32))
    feed, events = (
        Feed(),
        [events[n] for n in shuffle.permutation([*range(len(events)), *range(0, len(events), 3)])],
    )
    while events:
        batch, events = events[: (size := random.randint(10, 60))], events[size:]
        for kind in ("impressions", "responses"):
            feed.send(kind, [message for own, message in batch if own == kind])
        feed.now_ms += random.choice([0, 2 * HOUR_MS])
        if random.random() < 0.5:
            feed.train()
    feed.train()
    kept = zip(
        map(number_of, feed.sample.keys["x"]),
        *(feed.sample.rows[f].tolist() for f in ("slot", "positive")),
        strict=True,
    )
    assert sorted(own[1:] for own in kept) == sorted((n % 3, n % 5 == 0) for n in range(120))


def test_the_sample_stays_bounded_and_still_stands_for_everything(monkeypatch):
    monkeypatch.setattr(trainer_module, "MOST_KEYS", 60_000)
    feed, rng, positives, ratios = Feed(), np.random.default_rng(0), 0, []
    for batch in range(20):
        keen = rng.random(2_000) < 0.5
        won = rng.random(2_000) < np.where(keen, 0.06, 0.02)
        junk = [
            {"keen": bool(own), "id": f"{batch}-{n}", f"key-{batch}-{n}": 1} for n, own in enumerate(keen)
        ]
        feed.show(junk, won, batch * 2_000)
        positives, feed.now_ms = positives + won.sum(), feed.now_ms + 2 * HOUR_MS
        [(_, model, findings)] = feed.train()
        assert len(feed.sample) < 5_500 and len(feed.sample.keys) == 2 and len(feed.sample.labels) <= 2_000
        ratios.append(findings.summary.positives / positives)
    assert findings.summary.examples == pytest.approx(40_000, rel=0.1)
    # One estimate has a standard error of 4.5%.
    assert ratios == pytest.approx([1] * 20, rel=0.15) and np.mean(ratios) == pytest.approx(1, rel=0.05)
    assert model.lifts(model.cells_of([{"keen": True}, {"keen": False}]), np.zeros(2, int)) == pytest.approx(
        [1.5, 0.5], rel=0.2
    )


def test_thinning_again_keeps_the_weights_by_which_old_examples_fade():
    feed, rng = Feed(), np.random.default_rng(0)
    for batch in range(8):
        feed.show([{"x": n % 2} for n in range(1_000)], rng.random(1_000) < 0.3, batch * 1_000)
        feed.now_ms += 2 * HOUR_MS
    feed.train()
    for _ in range(5):
        weights, times_ms = feed.sample.thin(20_000, rng), feed.sample.rows["time_ms"]
        assert weights[times_ms == times_ms.min()].sum() < 0.3 * weights[times_ms == times_ms.max()].sum()
        assert weights.sum() == pytest.approx(2_000, rel=0.2)


def test_the_sample_names_no_customer_once_the_window_has_closed():
    feed = Feed()
    customers = [
        {"mail": f"c{n}@example.org", "account": 7_000_003 + 17 * n, "tier": "ab"[n % 2]} for n in range(900)
    ]
    feed.show(customers, [n % 9 == 0 for n in range(900)])
    feed.train()
    assert b"@example.org" in feed.trainer.dump()
    assert not feed.trainer.due(feed.now_ms + HOUR_MS)

    feed.now_ms += 3 * HOUR_MS  # and nothing more arrives
    assert list(feed.trainer.train(feed.now_ms))
    assert b"@example.org" not in feed.trainer.dump()
    assert set(feed.sample.keys["mail"]) <= {OTHER_TEXT, MISSING}
    assert np.unique(feed.sample.keys["account"], return_counts=True)[1].min() >= 3
    assert sorted(feed.sample.labels.values()) == ["a", "b"]
    assert feed.sample.rows["tag"].max() < 2**12


def test_a_trainer_that_was_saved_goes_on_as_if_it_had_not_been():
    def run(restarts):
        feed, rng = Feed(), np.random.default_rng(0)
        for batch in range(4):
            tastes = rng.integers(3, size=1_500).tolist()
            won = [rng.random() < (0.3 if taste == n % 3 else 0.05) for n, taste in enumerate(tastes)]
            feed.show([{"taste": f"t{taste}", "x": rng.normal()} for taste in tastes], won, batch * 1_500)
            [(_, model, _)] = feed.train()
            if restarts:
                dumped, feed.trainer = feed.trainer.dump(), Trainer()
                feed.trainer.load(dumped)
        return model.lifts(model.cells_of([{"taste": f"t{n}", "x": 0} for n in range(3)]), np.zeros(3, int))

    assert run(True) == pytest.approx(run(False), rel=0.05)


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_examples_does_not_change_the_verdict_on_a_model(order):
    sample, lifts = Sample(), np.linspace(0.3, 1.7, 4_000)[::order]
    sample.rows = np.zeros(len(lifts), ROW)
    sample.rows["chance"], sample.rows["positive"] = 1, np.random.default_rng(0).random(4_000) < 0.1 * lifts
    for predicted, verdict in ((lifts, "better"), (lifts[::-1], "worse"), (1, "unclear")):
        sample.rows["predicted"] = predicted
        assert against_none(sample) == verdict


def test_a_fit_is_due_for_sync_once_the_examples_have_grown_by_a_tenth():
    feed = Feed()

    def show(count, first):
        feed.show([{"segment": n % 2} for n in range(count)], [n % 5 == 0 for n in range(count)], first)

    show(2_000, 0)
    feed.train()
    show(50, 2_000)
    assert feed.trainer.due(feed.now_ms, "any") and not feed.trainer.due(feed.now_ms, "a tenth")
    show(150, 2_050)
    feed.trainer.dump()  # which takes them into the sample
    assert feed.trainer.due(feed.now_ms, "a tenth")
