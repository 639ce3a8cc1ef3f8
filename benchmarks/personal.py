"""Positives lost where customers differ: the personal model, through the real `Engine`, against its peers.

    pip install -e '.[benchmarks]'
    python benchmarks/personal.py DATA [tuning unseen useless] [--seeds 3] [--keep FILE]

DATA is a folder with adult.csv.gz, pendigits.csv.gz and shuttle.csv.gz (UCI Machine Learning Repository), and
hillstrom.csv.gz (Kevin Hillstrom, MineThatData). Every player meets the same customers. Each peer gets the setting that
did best in each world; the engine has no settings. A world with ten times the traffic is played once.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from personal_peers import peers
from personal_worlds import FAMILIES, WORLDS
from scipy.stats import gmean

from engine import Engine, Impression, Request, Response

HOUR_MS, START_MS = 3_600_000, 1_800_000_000_000


class EnginePlayer:
    """A round is an hour. Nothing but requests, impressions and responses reaches the engine."""

    def __init__(self, world, seed, predictors):
        self.now_ms, self.window, self.live, self.due = START_MS, world.window, set(), {}
        self.engine = Engine(seed=seed, clock=lambda: self.now_ms, predictors=predictors, grace="1h")
        rows = zip(*(column.tolist() for column in world.attributes.values()), strict=True)
        self.attributes = [dict(zip(world.attributes, row, strict=True)) for row in rows]

    def choose(self, now, customers, live):
        self.now_ms = START_MS + now * HOUR_MS
        action = {"channel": "web", "direction": "inbound", "response_window": f"{self.window}h"}
        self.engine.put_actions(action | {"action_id": n} for n in live.tolist() if n not in self.live)
        self.live.update(live.tolist())
        self.engine.sync()
        self.decisions = self.engine.decide(
            Request(f"{now}-{n}", customer, "web", attributes=self.attributes[customer])
            for n, customer in enumerate(customers.tolist())
        )
        return np.array([int(decision.actions[0].action_id) for decision in self.decisions])

    def learn(self, now, customers, chosen, positive_at):
        ids = [(d.request_id, d.customer_id, d.actions[0].action_id) for d in self.decisions]
        self.engine.record_impressions(Impression(*own) for own in ids)
        for n in np.flatnonzero(np.isfinite(positive_at)):
            self.due.setdefault(int(positive_at[n]), []).append(Response(*ids[n], "positive"))
        self.now_ms += HOUR_MS // 2
        self.engine.record_responses(self.due.pop(now, []))


class Losses:
    """Each run's regret. With a file, a benchmark that was cut short goes on from where it was."""

    def __init__(self, folder, path):
        self.folder, self.path = folder, path
        self.known = dict(map(json.loads, path.read_text().splitlines())) if path and path.exists() else {}

    def world(self, name, seed):
        return WORLDS[name](self.folder, np.random.default_rng([seed, 0]))

    def of(self, name, player, setting, seed):
        if (key := f"{name}|{player.__name__}|{setting}|{seed}") not in self.known:
            world = self.world(name, seed)
            self.known[key] = float(world.play(player(world, seed, setting), seed))
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([key, self.known[key]]), file=file)
        return self.known[key]

    def mean(self, name, player, setting, seeds):
        seeds = 1 if "10 times" in name else seeds
        return np.mean([self.of(name, player, setting, seed) for seed in range(seeds)])


def against_peers(names, losses, seeds):
    table = []
    for name in names:
        best = {
            peer: min(losses.mean(name, *own, seeds) for own in settings)
            for peer, settings in peers(losses.world(name, 0)).items()
        }
        if not table:
            _row("World", *best, "Engine", "Over the best peer")
            _row(*["---"] * (len(best) + 3))
        table.append([*best.values(), ours := losses.mean(name, EnginePlayer, "all", seeds)])
        _row(name, *(f"{lost:,.0f}" for lost in table[-1]), f"{ours / min(best.values()):.2f}")
    ratios = np.array(table)[:, -1:] / np.array(table)[:, :-1]
    means = (f"{ratio:.2f}" for ratio in gmean(ratios))
    _row("the engine over it, geometric mean", *means, "", f"**{gmean(ratios.max(axis=1)):.2f}**")


def against_no_predictors(names, losses, seeds):
    _row("World", "`predictors=none`", "`predictors=all`", "Ratio")
    _row(*["---"] * 4)
    ratios = []
    for name in names:
        without, with_all = (losses.mean(name, EnginePlayer, own, seeds) for own in ("none", "all"))
        ratios.append(with_all / without)
        _row(name, f"{without:,.0f}", f"{with_all:,.0f}", f"{ratios[-1]:.2f}")
    _row("geometric mean", "", "", f"**{gmean(ratios):.2f}**")


def _row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=f"any of {', '.join(FAMILIES)}")
    parser.add_argument("--seeds", type=int, default=3, help="for each world")
    parser.add_argument("--keep", type=Path, help="a file of finished runs; delete it after changing code")
    options = parser.parse_args()
    losses = Losses(options.data, options.keep)
    for family in options.families:
        report = against_no_predictors if family == "useless" else against_peers
        report(FAMILIES[family], losses, options.seeds)
        print()


if __name__ == "__main__":
    main()
