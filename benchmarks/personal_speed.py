"""`Engine.decide` with the personal model against Vowpal Wabbit, and what training costs.

    pip install -e '.[benchmarks]' && python benchmarks/personal_speed.py [decide train]

Both learn from the same log of 20 attributes and 100 actions. The engine runs as shipped: it validates each request,
returns a typed decision, and remembers it for its impression. Vowpal Wabbit gets binned attributes as ready-made
text, and returns only an action's number.
"""

import random
import resource
import sys
import time

import numpy as np

from engine import Engine, Impression, Request, Response

SEGMENTS, START_MS = 10, 1_800_000_000_000


def customers(count, attributes, rng):
    """Half of the attributes are numbers. Only the segment matters: it likes every tenth action."""
    columns = {
        f"x{n}": rng.normal(size=count).round(3) if n % 2 else rng.choice(list("abcdef"), count)
        for n in range(attributes - 1)
    } | {"segment": rng.choice([f"s{n}" for n in range(SEGMENTS)], count)}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def likes(customer, action):
    return customer["segment"] == f"s{action % SEGMENTS}"


def history(count, attributes, actions, rng):
    shown = zip(customers(count, attributes, rng), rng.integers(actions, size=count).tolist(), strict=True)
    return [(own, action, rng.random() < (0.3 if likes(own, action) else 0.02)) for own, action in shown]


def new_engine(actions, clock):
    engine = Engine(seed=1, clock=clock, predictors="all", grace="1s")
    action = {"channel": "web", "direction": "inbound", "response_window": "1m"}
    engine.put_actions(action | {"action_id": n} for n in range(actions))
    return engine


def teach(engine, log, name):
    engine.record_impressions(
        Impression(name, n, action, attributes=own) for n, (own, action, _) in enumerate(log)
    )
    engine.record_responses(
        Response(name, n, action, "positive") for n, (_, action, won) in enumerate(log) if won
    )
    engine.sync()


def vowpal_wabbit(log, actions):
    from vowpalwabbit import Workspace

    model = Workspace("--cb_explore_adf --quiet -b 20 -q ca --epsilon 0.05")
    lines = [f"|a a{action}" for action in range(actions)]

    def context(customer):
        binned = (f"{name}_{round(v * 2) if isinstance(v, float) else v}" for name, v in customer.items())
        return "shared |c " + " ".join(binned)

    for customer, action, won in log:
        model.learn([context(customer), f"0:{-int(won)}:1 {lines[action]}"])
    return context, lambda call: [random.choices(range(actions), model.predict([c, *lines]))[0] for c in call]


def microseconds(decide, calls):
    start = time.process_time()
    answers = [answer for call in calls for answer in decide(call)]
    return (time.process_time() - start) / len(answers) * 1e6, answers


def decide():
    rng = np.random.default_rng(0)
    log, engine = history(100_000, 20, 100, rng), new_engine(100, lambda: START_MS)
    teach(engine, log, "log")
    context, theirs = vowpal_wabbit(log, 100)
    print(
        "| Requests a call | Engine | Vowpal Wabbit | Ratio | Liked offers: engine, peer |\n|---|---|---|---|---|"
    )
    for size, count in ((2_000, 40_000), (1, 4_000)):
        passes = []
        for turn in range(5):  # in turns, so that both meet the same machine
            asking = customers(count, 20, rng)
            requests = [
                Request(f"{size}-{turn}", f"c{n}", "web", attributes=own) for n, own in enumerate(asking)
            ]
            ours, decisions = microseconds(
                engine.decide, [requests[n : n + size] for n in range(0, count, size)]
            )
            peer, picks = microseconds(theirs, [list(map(context, asking[:1_000]))])
            chosen = [int(decision.actions[0].action_id) for decision in decisions]
            passes.append(
                (
                    ours,
                    peer,
                    *(np.mean(list(map(likes, asking, own, strict=False))) for own in (chosen, picks)),
                )
            )
        ours, peer, *liked = np.median(passes, axis=0)
        print(
            f"| {size:,} | {ours:.1f} us | {peer:.0f} us | {peer / ours:.1f} | {liked[0]:.0%}, {liked[1]:.0%} |"
        )


def train():
    """Memory is the whole process's peak, with the ledger's and the log's, so the smaller case comes first."""
    print(
        "| Attributes, actions | Examples | Longest batch | Peak memory | A decision |\n|---|---|---|---|---|"
    )
    for attributes, actions, size, batches in ((20, 100, 50_000, 40), (700, 2_500, 5_000, 15)):
        rng, now_ms, longest = np.random.default_rng(0), [START_MS], 0
        engine = new_engine(actions, lambda now_ms=now_ms: now_ms[0])
        for batch in range(batches):
            log, start = history(size, attributes, actions, rng), time.process_time()
            teach(engine, log, batch)
            longest, now_ms[0] = max(longest, time.process_time() - start), now_ms[0] + 600_000
        requests = [Request("r", n, "web", attributes=own) for n, (own, _, _) in enumerate(log[:2_000])]
        each, peak = (
            microseconds(engine.decide, [requests])[0],
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        figures = f"{size * batches:,} | {longest:.1f} s | {peak / 1024:,.0f} MB | {each:.0f} us"
        print(f"| {attributes}, {actions:,} | {figures} |", engine.predictors()["web"].state, flush=True)


if __name__ == "__main__":
    for case in sys.argv[1:] or ["decide", "train"]:
        {"decide": decide, "train": train}[case]()
