"""Impressions take what they leave out from their decisions: in the ledger, and as `Engine` shows it."""

import json
from itertools import permutations

import examples
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from outside import action, event, request
from recount import rejoin

from engine import Decision, Engine, Offer
from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.counting import ledger
from engine.core.counting.events import Events
from engine.core.counting.intake import read_events
from engine.core.counting.offers import Offers
from engine.core.store import DictStore

START, HOUR, DAY = 1_800_000_000_000, 3_600_000, 86_400_000
WINDOWS, GRACE = {"a": 40, "b": 90, "c": 10}, 20


def catalogue(**settings):
    known = Catalogue(Settings.first({"grace": f"{GRACE}ms", "predictors": "age,page", **settings}))
    puts = [json.dumps(action(name, response_window=f"{ms}ms")).encode() for name, ms in WINDOWS.items()]
    assert not known.put(puts, [START] * len(puts))
    return known


times, shares = st.integers(START, START + 150), st.none() | st.sampled_from([0.0, 0.1, 1.0])
who = {"request_id": st.sampled_from(["1", "2"]), "customer_id": st.sampled_from(["1", "é"])}
ids = who | {"action_id": st.sampled_from(list(WINDOWS)), "time": st.none() | times}
says = {
    "position": st.none() | st.integers(1, 3),
    "group": st.sampled_from([None, None, "model", "control"]),
    "score": shares,
    "attributes": st.sampled_from(
        [None, {"page": "home", "age": 1, "secret": 2}, {"secret": 3, "age": None}]
    ),
}
answers = {"outcome": st.sampled_from(["positive", "negative"]), "value": st.sampled_from([None, 0, 2.5, 9])}


@st.composite
def decisions(draw):
    names = draw(st.lists(st.sampled_from(list(WINDOWS)), unique=True))
    offers = [Offer(name, 0.1, 0.1, 0.1, draw(shares)) for name in names]
    for first in offers[:1]:
        first.probability = draw(st.sampled_from([None, 1 / 3]))
    time, group = draw(times), draw(st.sampled_from(["model", "control"]))
    decision = Decision(*draw(st.tuples(*who.values())), "web", time, group, False, offers)
    decision.attributes = {"age": time % 7, "page": "x"} if offers and time % 2 else None
    return decision, draw(times)


def arriving(fields):
    return st.lists(st.tuples(st.fixed_dictionaries(fields), times), max_size=15)


@settings(max_examples=300)
@given(
    st.lists(decisions(), max_size=8),
    arriving(ids | says),
    arriving(ids | answers),
    st.booleans(),
    st.randoms(),
)
def test_order_repeats_and_batches_do_not_change_the_examples(
    decided, shown, answered, control_group, random
):
    known, store, posted = catalogue(control_share=0.5 * control_group), DictStore(), []
    parts = [Offers(known).add([decision], arrival).take() for decision, arrival in decided]
    for kind, events in (("impressions", shown), ("responses", answered)):
        parts += [
            read_events(kind, [json.dumps(one).encode()], arrival, known).events for one, arrival in events
        ]
    parts += random.sample(parts, len(parts) // 3)
    random.shuffle(parts)
    while parts:
        size = random.randint(1, 6)
        events, parts = Events.joined(parts[:size]), parts[size:]
        posting = ledger.post(events, store, known)
        posted.append(ledger.with_predictors(posting.examples, events, store))
        store.write(posting.writes)

    logged = [(msgspec.to_builtins(decision), arrival) for decision, arrival in decided]
    rules = {"control_group": control_group, "predictors": {"age", "page"}}
    expected = rejoin(logged, shown, answered, lambda name, _: WINDOWS[name], GRACE, **rules)
    assert examples.summed(posted, list(WINDOWS)) == expected


def test_a_repeat_with_its_attributes_in_another_order_posts_nothing():
    known = catalogue()
    for orders in permutations([{"age": 1, "page": "x"}, {"page": "x", "age": 1}]):
        store, examples_posted = DictStore(), []
        for attributes in orders:
            value = json.dumps(event(1) | {"attributes": attributes}).encode()
            posting = ledger.post(read_events("impressions", [value], START, known).events, store, known)
            store.write(posting.writes)
            examples_posted.append(len(posting.examples))
        assert examples_posted == [1, 0]


def test_all_that_is_kept_of_a_decision_is_forgotten_and_a_plain_state_stays_short():
    known, store = catalogue(), DictStore()
    offers = [Offer(name, 0.1, 0.1, 0.1) for name in "ac"]
    decision = Decision("r1", "c1", "web", START, "model", False, offers, attributes={"age": 1})
    shown = read_events("impressions", [json.dumps(event(n)).encode() for n in (1, 2)], START, known).events
    for events in (Offers(known).add([decision], START).take(), shown):
        store.write((posting := ledger.post(events, store, known)).writes)
    assert sorted(map(len, posting.writes.values)) == [38, 114]
    store.forget(START + 2 * (WINDOWS["a"] + GRACE) + 1)
    assert len(store) == 1  # the summary


@pytest.fixture
def site():
    now = [START]
    engine = Engine(seed=1, clock=lambda: now[0], control_share=0.5)
    engine.put_actions([action("a"), action("b"), action("letter", "email", min_reach=1)])
    return engine, now


def shown(decisions, **fields):
    return [
        {"request_id": d.request_id, "customer_id": d.customer_id, "action_id": offer.action_id, **fields}
        for d in decisions
        for offer in d.actions
    ]


@pytest.mark.parametrize("channel", ["web", "email"])
def test_three_ids_are_enough_for_lift_even_if_the_caller_edits_its_decisions(site, channel):
    engine, _ = site
    decided = engine.decide([request(n, channel) for n in range(200)])
    impressions, control = shown(decided), sum(decision.group == "control" for decision in decided)
    for decision in decided:
        decision.group, decision.actions = "model", []
    engine.record_impressions(impressions)
    lift = engine.lift()[channel]
    assert (lift.model.impressions, lift.control.impressions, lift.ungrouped) == (200 - control, control, 0)


def test_a_decision_is_remembered_for_its_window_and_grace_and_takes_nothing_from_its_impression(site):
    engine, now = site
    impressions = shown(engine.decide([request(n) for n in range(2)]))
    now[0] += HOUR + 4 * DAY
    engine.record_impressions(impressions[:1])
    now[0] += 1
    engine.record_impressions(impressions[1:])
    assert engine.lift()["web"].ungrouped == 1
    timed, now[0] = now[0], now[0] + 4 * DAY
    engine.record_responses([seen | {"outcome": "positive", "time": timed} for seen in impressions])
    lift = engine.lift()["web"]
    assert sum(belief.positives for belief in engine.beliefs().values()) == 2
    assert (lift.model.positives + lift.control.positives, lift.ungrouped) == (1, 1)


def test_scores_are_corrected_without_an_echo(site):
    engine, now = site
    impressions = shown(
        engine.decide([request(n, candidates=["a"], scores={"a": 0.4}) for n in range(5_000)])
    )
    engine.record_impressions(impressions)
    engine.record_responses([seen | {"outcome": "positive"} for seen in impressions[::10]])
    now[0] += HOUR
    assert engine.beliefs()["a"].score_scale == pytest.approx(0.25, rel=0.1)


def test_decisions_made_under_a_wild_clock_are_still_joined(site):
    engine, now = site
    engine.record_impressions([event("first", group="model")])
    now[0] += 400 * DAY
    decided = engine.decide([request(n) for n in range(10)])
    now[0] -= 400 * DAY
    engine.record_impressions(shown(decided))
    assert engine.lift()["web"].ungrouped == 0


def test_the_first_offer_has_its_probability_and_a_repeat_keeps_it(site):
    engine, _ = site
    engine.put_actions([action("card", "email", min_reach=1)])
    for channel in ("web", "email", "email"):
        for decision in engine.decide([request(n, channel, limit=2) for n in range(40)]):
            assert [offer.probability for offer in decision.actions] == [0.5, None]


@pytest.mark.parametrize(
    ("setting", "spelled", "kept"),
    [
        ("None", "none", None),
        (" segment , AGE,", "age,segment", {"Age": 30}),
        ("-gender, All", "all,-gender", {"Age": 30, "town": "Lyon"}),
    ],
)
def test_only_the_predictors_are_kept_with_a_decision(site, setting, spelled, kept):
    engine, _ = site
    assert engine.configure(predictors=setting).predictors == spelled
    attributes = {"Age": 30, "Gender": "f", "town": "Lyon", "segment": None}
    decided = engine.decide(
        [request(1, channel, attributes=attributes) for channel in ("web", "email", "none")]
    )
    assert [decision.attributes for decision in decided] == [kept, kept, None]


@pytest.mark.parametrize(
    "setting", ["", "-gender", "age,-gender", "all,age", "none,age", "x" * 40_000], ids=lambda text: text[:20]
)
def test_an_unclear_list_of_predictors_is_refused(setting):
    with pytest.raises(ValueError, match="`predictors`"):
        Engine(predictors=setting)


@pytest.mark.parametrize("position", [0, 1_001, 1.5, "top"])
def test_a_bad_position_is_refused_by_name(site, position):
    with pytest.raises(ValueError, match="position"):
        site[0].record_impressions([event(1, position=position)])
