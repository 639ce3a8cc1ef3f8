"""The articles' numbers, the simulated worlds, and `engine simulate`."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from engine.cli import app
from engine.simulation import articles
from engine.simulation.comparison import compare
from engine.simulation.player import EnginePlayer
from engine.simulation.scenario import BUILT_IN, load
from engine.simulation.world import World

SMALL = (
    'steps = 6\nrequests = 50\n[[actions]]\naction_id = "$a_{ [b]$"\nrate = 0.3\ncount = 2\nspread = 0.5\n'
)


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
    assert (world.live.sum(axis=1) == 10).all() and not shown[~world.live].any()
    for name, belief in player.engine.beliefs().items():
        action = world.names.index(name)
        positives = sum(positive.action == action for positive in sent)
        assert (belief.impressions, belief.positives) == (shown[:, action].sum(), positives)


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
    ],
)
def test_a_bad_scenario_file_names_the_cause(text, cause, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=f"bad.toml: .*{cause}"):
        simulate(tmp_path / "bad.toml")
