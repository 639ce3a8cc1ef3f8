"""The articles' numbers, the simulated worlds, and `engine simulate`."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from engine.cli import app
from engine.simulation import articles
from engine.simulation.comparison import compare, contenders
from engine.simulation.player import EnginePlayer
from engine.simulation.scenario import BUILT_IN, checked, load
from engine.simulation.world import World

SMALL = (
    'steps = 6\nrequests = 50\n[[actions]]\naction_id = "$a_{ [b]$"\nrate = 0.3\ncount = 2\nspread = 0.5\n'
)
TWO_SEGMENTS = 'segments = [{ name = "x", share = 3 }, { name = "y" }]\n'
TASTES = f"""
steps = 12
requests = 600
policies = ["adaptive"]
runs = 1
{TWO_SEGMENTS}
actions = [
    {{ action_id = "a", rate = 0.05, lifts = {{ x = 4 }} }},
    {{ action_id = "b", rate = 0.05, lifts = {{ y = 6 }} }},
]
"""


def tastes(**fields):
    return checked(tomllib.loads(TASTES) | fields)


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


def volumes(name, steps):
    return compare(replace(load(name), steps=steps), seed=0)["thompson"].first_shown


@pytest.mark.parametrize(
    ("policy", "dollars", "regret"),
    [("random", 0.5, 100), ("epsilon-greedy", 0.58, 20.1), ("thompson", 0.592, 8.1)],
)
def test_the_slot_machine(policy, dollars, regret):
    pulls = articles.slot_machine(policy, 3_000, np.random.default_rng(0))
    assert pulls.running_average[-1] == pytest.approx(dollars, abs=0.002)
    assert pulls.regret.mean() == pytest.approx(regret, rel=0.05)


@pytest.mark.parametrize(
    ("propensity", "one_sided", "two_sided"),
    [
        (0.01, [0.908, 0.984], [0.844, 0.975]),
        (0.05, [0.914, 0.986], [0.853, 0.978]),
        (0.1, [0.921, 0.988], [0.864, 0.981]),
    ],
)
def test_convergence_at_200_and_500_positives(propensity, one_sided, two_sided):
    shares = articles.convergence(propensity, np.array([200.0, 500.0]), 300_000, np.random.default_rng(0))
    assert np.array(shares) == pytest.approx(np.array([one_sided, two_sided]), abs=0.003)


def test_the_maturity_ramp():
    assert articles.maturity_ramp(np.array([0, 100, 200, 300])) == pytest.approx([0.02, 0.51, 1, 1])


def test_a_weekly_newcomer_starts_just_under_2000_customers_and_ramps():
    shown = volumes("weekly-launches", 3)
    assert (shown.sum(axis=1) == 100_000).all()
    assert shown[0, 5] == 0 and 1_800 < shown[1, 5] < 2_100 < shown[2, 5]


def test_five_new_actions_reach_a_tenth_evenly_and_then_more():
    shown = volumes("all-new", 2)
    assert shown[0].sum() == pytest.approx(100_000 * (1 - 0.98**5), rel=0.03)
    assert shown[0] == pytest.approx(shown[0].mean(), rel=0.08)
    assert shown[1].sum() > 3 * shown[0].sum()


def test_150_new_actions_reach_nearly_everyone_at_once():
    shown = compare(replace(load("all-new-150"), steps=1, requests=20_000), seed=0)["thompson"].first_shown
    assert shown.sum() / 20_000 == pytest.approx(0.95, abs=0.01)


def test_the_engine_counts_everything_that_the_world_sends():
    world = World(replace(load("all"), steps=30, requests=200, reporting_lag="2h"), seed=0)
    player, sent = EnginePlayer(world, "thompson"), []

    class Listener:
        def offer(self, step, positives):
            sent.extend(positives)
            return player.offer(step, positives)

    shown = world.play(Listener())
    assert (world.live.sum(axis=1) == 10).all() and not shown[:, 0][~world.live].any()
    for name, belief in player.engine.beliefs().items():
        action = world.names.index(name)
        positives = sum(positive.action == action for positive in sent)
        assert (belief.impressions, belief.positives) == (shown[:, 0, action].sum(), positives)


def test_a_scenario_without_segments_is_one_segment():
    plain = tomllib.loads(SMALL) | {"policies": ["thompson"], "runs": 2}
    named = plain | {"segments": [{"name": "all", "attributes": {}}]}
    first, second = (compare(checked(fields), seed=3) for fields in (plain, named))
    assert list(first) == list(second) == ["thompson"]
    assert (first["thompson"].lost == second["thompson"].lost).all()


def test_customers_have_their_segments_shares_and_attributes():
    young = {"name": "x", "share": 3, "attributes": {"age": {"low": 18, "high": 20}, "vip": True}}
    shared = {"browser": ["a", "b"], "height": {"low": 1.5, "high": 2}}
    world = World(tastes(requests=[4_000, 10], segments=[young, {"name": "y"}], attributes=shared), seed=0)
    assert world.customers[0] == pytest.approx([3_000, 1_000], abs=100)
    assert (world.customers.sum(axis=1) == world.requests).all()
    xs, ys = (np.array(world.population.attributes)[world.population.segments == n] for n in (0, 1))
    assert {(own["age"], own["vip"]) for own in xs} == {(18, True), (19, True), (20, True)}
    assert {(own["segment"], own["browser"]) for own in ys} == {("y", "a"), ("y", "b")}
    assert np.mean([own["height"] for own in xs]) == pytest.approx(1.75, abs=0.02)


def test_a_change_of_lifts_keeps_the_rate_and_a_change_of_rate_keeps_the_lifts():
    changes = [{"step": 8, "rate": 0.4}, {"step": 4, "lifts": {"y": 3}}]
    world = World(tastes(actions=[{"action_id": "a", "rate": 0.1, "lifts": {"x": 2}, "changes": changes}]), 0)
    assert world.rates[[3, 4, 8], :, 0] == pytest.approx(np.array([[0.2, 0.1], [0.1, 0.3], [0.4, 1]]))


def test_random_lifts_have_their_spread_and_hold_until_they_are_redrawn():
    actions = [{"action_id": "a", "rate": 0.01, "count": 500, "lift_spread": 0.5}]
    steady = World(tastes(actions=actions), seed=0).rates
    assert (steady == steady[0]).all()
    assert np.log(steady[0, 0] / steady[0, 1]).std() == pytest.approx(0.5 * np.sqrt(2), rel=0.1)
    moving = World(tastes(actions=actions, drift={"redraw_every": 4}), seed=0).rates
    assert (moving[1:] != moving[:-1]).mean() == pytest.approx(1 / 4, abs=0.02)


def test_regret_is_against_each_customers_own_best_action():
    world = World(tastes(), seed=0)
    own_best = world.customers[:, :, None] * np.eye(2, dtype=int)
    always_a = world.customers[:, :, None] * np.array([1, 0])
    assert world.lost(own_best) == pytest.approx(0)
    assert world.lost(always_a) == pytest.approx(world.customers[:, 1] * (0.3 - 0.05))
    assert world.lost_by_one_for_all() == pytest.approx(world.lost(always_a))


def test_each_segment_finds_its_own_offer_only_with_the_personal_model():
    outcomes = compare(tastes(), seed=0)
    personal, plain = (outcomes[name].first_by_segment[-1] for name in ("adaptive, personal", "adaptive"))
    assert (personal.diagonal() / personal.sum(axis=1) > 0.9).all()
    assert (plain[:, 0] / plain.sum(axis=1) > 0.9).all()
    assert outcomes["adaptive, personal"].lost.sum() < 0.5 * outcomes["adaptive"].lost.sum()


def test_only_a_policy_that_can_use_predictors_plays_twice():
    chosen = tastes(policies=["thompson", "random"], settings={"predictors": "segment"})
    assert contenders(chosen) == [("thompson", "segment"), ("thompson", "none"), ("random", "none")]
    assert contenders(tastes(settings={"predictors": "none"})) == [("adaptive", "none")]


def test_a_scenario_with_segments_reports_the_gain_over_one_offer_for_all(tmp_path):
    (tmp_path / "mine.toml").write_text(TASTES.replace("steps = 12", "steps = 5"))
    arguments = (tmp_path / "mine.toml", "--out", tmp_path)
    report = json.loads(simulate(*arguments, "--json").stdout)
    personal, plain = report["results"]
    assert (personal["predictors"], plain["predictors"]) == ("all", "none")
    assert personal["gain"] == pytest.approx(personal["won"] / plain["won"] - 1) and personal["gain"] > 0
    assert [Path(plot).read_bytes()[1:4] for plot in report["plots"]] == [b"PNG", b"PNG"]
    assert f"won {personal['gain']:+.1%} over one offer for all" in simulate(*arguments).stdout


def test_the_examples_segments_work_once_uncommented():
    plain, _, commented = BUILT_IN["example"].read_text().partition("from the lines below.")
    scenario = checked(tomllib.loads(plain + re.sub(r"(?m)^# ?", "", commented)))
    students, others = World(scenario, seed=0).rates[0].T[-1]
    assert students > others and len(contenders(scenario)) == 5


def test_a_scenario_file_gives_the_same_table_and_plots_for_a_seed(tmp_path):
    (tmp_path / "mine.toml").write_text(SMALL)
    arguments = (tmp_path / "mine.toml", "--policy", "random", "--policy", "adaptive", "--out", tmp_path)
    report = json.loads(simulate(*arguments, "--json").stdout)
    assert [row["policy"] for row in report["results"]] == ["random", "adaptive"]
    assert [Path(plot).read_bytes()[1:4] for plot in report["plots"]] == [b"PNG", b"PNG"]
    assert "{lost:.1f} ± {lost_margin:.1f}".format(**report["results"][1]) in simulate(*arguments).stdout


@pytest.mark.parametrize("figure", [["maturity"], ["sampling"], ["slot-machine", "--runs", 20]])
def test_the_articles_figures_are_written(figure, tmp_path):
    report = json.loads(simulate(*figure, "--out", tmp_path, "--json").stdout)
    assert report["results"] and sorted(report["plots"]) == sorted(map(str, tmp_path.iterdir()))


def test_every_built_in_scenario_is_listed_and_can_be_copied(tmp_path):
    assert {row["scenario"] for row in json.loads(simulate("--json").stdout)} > set(BUILT_IN)
    (tmp_path / "copy.toml").write_text(simulate("example", "--show").stdout)
    assert load(str(tmp_path / "copy.toml")) == load("example")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SMALL.replace("0.3", "30"), r"<= 1.0 - at `\$.actions\[0\].rate`"),
        (SMALL.replace("requests", "request"), "unknown field `request`"),
        (SMALL.replace("= 6", "six"), "not UTF-8 TOML.*line 1"),
        ('step = "soon"\n' + SMALL, "`step` must be a duration"),
        ('delay = { median = "2d" }\n' + SMALL, "longer than `response_window`"),
        ("settings = { floor = 1 }\n" + SMALL, "unknown setting 'floor'"),
        (SMALL + "starts = 6", "after the last step"),
        (SMALL + SMALL[SMALL.index("[[") :], "same `action_id`"),
        (SMALL.replace("= 6", "= 90000").replace("= 2", "= 9000"), "use fewer, longer steps"),
        (SMALL + "lift_spread = 1", "need at least two"),
        (SMALL + "changes = [{ step = 1 }]", "needs a `rate` or `lifts`"),
        (TWO_SEGMENTS + SMALL + "lifts = { z = 2 }", "names 'z', but the segments are x, y"),
        (TWO_SEGMENTS + SMALL + "changes = [{ step = 1, lifts = { z = 2 } }]", "names 'z'"),
        (TWO_SEGMENTS + SMALL + "lifts = { x = -1 }", ">= 0.0 - at .*lifts"),
        (TWO_SEGMENTS.replace('"y"', '"x"') + SMALL, "same `name`"),
        (TWO_SEGMENTS.replace("3", "0") + SMALL, "> 0.0 - at .*share"),
        ("attributes = { age = { low = 9, high = 1 } }\n" + SMALL, "'age': `low` is above `high`"),
        ("attributes = { age = [1, nan] }\n" + SMALL, "'age': a number must lie within"),
        ("attributes = { age = [] }\n" + SMALL, "length >= 1 - at .*attributes"),
    ],
)
def test_a_bad_scenario_file_names_the_cause(text, cause, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=f"bad.toml: .*{cause}"):
        simulate(tmp_path / "bad.toml")
