import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from engine import Engine
from engine.cli import app
from engine.core.catalogue.settings import Settings
from engine.core.evaluation.earnings import evaluate
from engine.core.evaluation.replay import replay
from engine.files.logs import Log
from engine.files.logs import Test as Arms


def run(tmp_path, rows, *flags):
    with (tmp_path / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    line = ["evaluate", str(tmp_path / "log.csv"), "--rounds", "5", "--policy", "thompson", *flags]
    return CliRunner().invoke(app, line, catch_exceptions=False).stdout


def result(tmp_path, rows, *flags):
    return json.loads(run(tmp_path, rows, "--json", *flags))


def randomised(size=6_000):
    rng = np.random.default_rng(1)
    mails = rng.integers(2, size=size)
    won = rng.random(size) < np.array([0.05, 0.15])[mails]
    return mails, won.astype(int), rng


@pytest.mark.parametrize("policy", ["adaptive", "thompson", "epsilon-greedy", "random"])
def test_a_replay_on_counts_splits_traffic_as_the_engine_does_event_by_event(policy):
    rates, rng, shares = np.array([0.1, 0.2, 0.3]), np.random.default_rng(1), []
    for seed in range(60):
        now = [1_800_000_000_000]
        engine = Engine(policy=policy, seed=seed, clock=lambda now=now: now[0])
        engine.put_actions([{"action_id": n, "channel": "web", "direction": "inbound"} for n in range(3)])
        for step in range(5):
            asked = [{"request_id": step, "customer_id": n} for n in range(80)]
            decisions = engine.decide([request | {"channel": "web"} for request in asked])
            shown = [r | {"action_id": d.actions[0].action_id} for r, d in zip(asked, decisions, strict=True)]
            won = rng.random(80) < rates[[int(event["action_id"]) for event in shown]]
            engine.record_impressions(shown)
            outcomes = np.where(won, "positive", "negative")
            engine.record_responses([e | {"outcome": o} for e, o in zip(shown, outcomes, strict=True)])
            now[0] += 3_600_000
        shares.append(engine.beliefs()["2"].impressions / 400)
    replayed = replay(np.tile(rates, (600, 1)), np.full(600, 400), Settings(policy=policy), 5, rng)
    assert (replayed.sum(axis=1) == 400).all()
    assert replayed[:, 2].mean() / 400 == pytest.approx(np.mean(shares), abs=3.5 * np.std(shares) / 60**0.5)


def greedy_positives(rates, size, rng):
    """Two rounds of epsilon-greedy, written anew: the first is uniform, and then 5 in 6 go to the best so far."""
    shown = rng.multinomial(size // 2, np.full(len(rates), 1 / len(rates)))
    best = np.argmax(rng.binomial(shown, rates) / shown + 1e-9 * rng.random(len(rates)))
    return shown @ rates + size // 2 * (5 / 6 * rates[best] + rates.mean() / 6)


def test_the_interval_covers_what_the_policy_gains_at_the_true_rates():
    rng, covered = np.random.default_rng(2), []
    for seed in range(60):
        rates, shown = 0.05 * rng.lognormal(0, 0.3, 30), np.full(30, 1_000)
        log = Log([Arms(shown, rng.binomial(shown, rates))], {}, {})
        gain = evaluate(log, ["epsilon-greedy"], 2, seed).policies["epsilon-greedy"].gain
        played = [greedy_positives(rates, shown.sum(), rng) - shown @ rates for _ in range(100)]
        covered += [gain.low <= own <= gain.high for own in played]
    assert np.mean(covered) >= 0.93


def test_equal_actions_promise_no_gain_though_their_observed_rates_differ(tmp_path):
    rng = np.random.default_rng(3)
    rows = [(test, arm, 2_000, rng.binomial(2_000, 0.02)) for test in range(200) for arm in range(4)]
    found = result(tmp_path, [("test_id", "arm", "impressions", "clicks"), *rows])
    assert (found["tests"], list(found["warnings"])) == (200, ["too_small"])
    assert found["policies"]["thompson"]["gain"]["mean"] < 0.005 * found["positives"]


def test_rows_and_their_totals_give_the_same_figures(tmp_path):
    mails, won, rng = randomised()
    rows = [("Mail", "Visit", "age"), *zip(mails, won, rng.integers(18, 90, len(won)), strict=True)]
    by_row = result(tmp_path, rows, "--action", "mail", "--outcome", "visit")
    totals = [(mail, np.sum(mails == mail), won[mails == mail].sum()) for mail in (1, 0)]
    by_total = result(tmp_path, [("action", "impressions", "positives"), *totals])
    assert by_row["policies"] == by_total["policies"]
    assert by_row["warnings"] == {}
    assert 0 < by_row["policies"]["thompson"]["gain"]["low"] < by_row["oracle"]["gain"]["mean"]


def test_the_table_has_a_row_for_each_policy(tmp_path):
    printed = run(tmp_path, [("action", "impressions", "positives"), ("a", 2_000, 40), ("b", 2_000, 90)])
    heading, first, *_ = printed.split("\n\n")[1].splitlines()
    assert (heading.split()[0], first.split()[0]) == ("Policy", "thompson")


def test_a_log_that_was_not_randomised_is_called_so(tmp_path):
    mails, won, rng = randomised()
    ages, times = 40 + 10 * mails + rng.normal(0, 10, len(won)), 1_700_000_000 + np.argsort(np.argsort(mails))
    rows = [("action", "outcome", "age", "time"), *zip(mails, won, ages, times, strict=True)]
    assert "Not randomised enough to tell: the action depends on 'age', 'time'" in run(tmp_path, rows)
    assert result(tmp_path, rows, "--ignore", "age", "--ignore", "time")["warnings"] == {}
    lopsided = [("action", "impressions", "positives"), ("a", 90_000, 900), ("b", 2_000, 50)]
    assert list(result(tmp_path, lopsided)["warnings"]) == ["uneven_split"]


@pytest.mark.parametrize("positives", [0, 1, 3])
def test_a_tiny_log_is_called_too_small(tmp_path, positives):
    rows = [("action", "impressions", "positives"), ("a", 3, positives), ("b", 3, positives), ("c", 0, 0)]
    assert "too small to tell" in run(tmp_path, rows)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (
            [("action", "impressions", "positives"), ("a", 5, 6)],
            "row 2, column 'positives': '6' is more than",
        ),
        ([("action", "outcome"), ("a", 1), ("b", 29.99)], "row 3, column 'outcome'"),
        ([("action", "outcome"), ("a", 1)], "no two actions"),
        ([("action", "spend"), ("a", 1)], "--outcome"),
        ([("segment", "visit"), ("a", 1)], "its columns are 'segment', 'visit'. Name them with --action"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, rows, said):
    with pytest.raises(ValueError, match=said):
        run(tmp_path, rows)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--outcome clicked --positives clicks", "--positives has no use"),
        ("--time date", "--time has no use"),
        ("--ignore date", "--ignore has no use"),
        ("--outcome clicked --ignore dat", "no column 'dat'"),
    ],
)
def test_no_flag_is_dropped(tmp_path, flags, said):
    rows = [("arm", "impressions", "clicks", "clicked", "date"), ("a", 9, 1, 1, ""), ("none", 9, 2, 0, "")]
    with pytest.raises(ValueError, match=said):
        run(tmp_path, rows, *flags.split())


def test_an_action_that_is_spelled_in_two_ways_is_pointed_out(tmp_path):
    rows = [("action", "outcome"), ("Gold", 1), ("GOLD.", 0), ("loan", 0)]
    assert "'GOLD.', 'Gold' are taken for different actions" in run(tmp_path, rows)
