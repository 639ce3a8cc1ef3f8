"""`engine evaluate` on logs with probabilities, attributes and money, against rates that the test knows."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from engine.cli import app
from engine.core.evaluation.doubly_robust import LoggedRows, judge
from engine.simulation.log_player import play

RATES = np.array([[0.16, 0.04], [0.02, 0.12]])
"""By segment and action."""
VALUES = np.array([10.0, 30.0])


def adaptive_log(size, rng, sigma=1.0):
    """An old system that favours what has done well so far, and treats the segments differently."""
    segments, actions, chances, won = rng.integers(2, size=size), *np.zeros((3, size))
    for rows in np.array_split(np.arange(size), 10):
        ahead = won[: rows[0]] @ (2 * actions[: rows[0]] - 1) > 0
        second = np.where(segments[rows], 0.3, 0.1) + 0.5 * ahead
        actions[rows] = chosen = rng.random(len(rows)) < second
        chances[rows] = np.where(chosen, second, 1 - second)
        won[rows] = rng.random(len(rows)) < RATES[segments[rows], chosen.astype(int)]
    actions = actions.astype(int)
    money = won * VALUES[actions] * rng.lognormal(-(sigma**2) / 2, sigma, size)
    attributes = [b'{"segment":"s%d"}' % own for own in segments]
    return segments, LoggedRows(["a", "b"], actions, won > 0, money, chances, attributes)


def truth(segments, log, played):
    """With two actions, the chance of the logged one gives the other's."""
    means = (RATES * VALUES)[segments]
    rows = np.arange(len(segments))
    return played.chances @ means[rows, log.actions] + (1 - played.chances) @ means[rows, 1 - log.actions]


def test_the_interval_covers_what_a_policy_truly_earns_on_an_adaptive_log():
    rng, covered = np.random.default_rng(1), []
    for seed in range(150):
        segments, log = adaptive_log(3_000, rng)
        played = play(log, ["thompson"], 3, seed)["thompson"]
        if total := judge(log, played).total:
            covered.append(total.low <= truth(segments, log, played) <= total.high)
    assert len(covered) > 130 and np.mean(covered) >= 0.93


def run(tmp_path, header, rows, *flags):
    with (tmp_path / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    line = ["evaluate", str(tmp_path / "log.csv"), "--rounds", "8", "--policy", "adaptive", *flags]
    return CliRunner().invoke(app, line, catch_exceptions=False).stdout


def test_it_finds_that_the_personal_model_earns_more(tmp_path):
    segments, log = adaptive_log(30_000, np.random.default_rng(2), sigma=0.3)
    rows = zip(np.array(["x", "y"])[segments], log.actions, log.rewards, log.probabilities, strict=True)
    printed = run(
        tmp_path,
        "segment,action,spend,Probability",
        rows,
        "--value",
        "spend",
        "--attributes",
        "all",
        "--json",
    )
    personal, shared = (json.loads(printed)["policies"][name]["total"] for name in ("personal", "adaptive"))
    means, size = RATES * VALUES, len(segments)
    # Each plays the first of the eight rounds blindly.
    blind, best, own = size * means.mean(), size * means.mean(axis=0).max(), size * means.max(axis=1).mean()
    assert shared["low"] < (blind + 7 * best) / 8 < shared["high"]
    assert personal["low"] < (blind + 7 * own) / 8 < personal["high"] and personal["mean"] > shared["mean"]


def test_it_says_when_the_log_cannot_answer(tmp_path):
    rng = np.random.default_rng(3)

    def doubts(header, *columns, flags=()):
        found = json.loads(run(tmp_path, header, zip(*columns, strict=True), "--json", *flags))["policies"]
        assert all(own["total"] is None for own in found.values())
        return list(found["adaptive"]["doubts"])

    rare, even = ((rng.random(6_000) < share).astype(int) for share in (0.004, 0.5))
    header, halves = "action,outcome,probability", np.full(6_000, 0.5)
    assert doubts(header, rare, rare, np.where(rare, 0.004, 0.996)) == ["few_rows"]
    assert doubts(header, even, rare * (rng.random(6_000) < 0.2), halves) == ["few_positives"]
    assert doubts(header, even, even, halves / 2) == ["no_overlap"]
    visited = (rng.random(6_000) < 0.1 + 0.05 * even).astype(int)
    flags = "--value", "spend", "--attributes", "visit"
    assert doubts(
        "action,spend,visit", even, visited * rng.integers(2, size=6_000), visited, flags=flags
    ) == ["not_randomised"]
    assert "The log cannot answer for adaptive" in run(
        tmp_path, header, zip(even, even, halves / 2, strict=True)
    )


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (("b", 5, 0), "row 3, column 'probability': '0' is no chance"),
        (("b", 5, 40), "is not between 0 and 1"),
        (("b", -5, 0.5), "column 'spend': '-5' is not an amount"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, row, said):
    with pytest.raises(ValueError, match=said):
        run(tmp_path, "action,spend,probability", [("a", 0, 0.5), row], "--value", "spend")
