"""CPU time to add entries to the history and to recompute beliefs: `python benchmarks/beliefs.py`.

Every action of one channel has a year of traffic at every age, with delays, which is the costliest case.
"""

import time

import numpy as np

from engine.core.arrays import blank
from engine.core.catalogue import Catalogue
from engine.core.counting.entries import ENTRY, UNANSWERED
from engine.core.counting.events import NO_GROUP, NO_NUMBER, POSITIVE
from engine.core.counting.tally import Tally
from engine.core.learning.learner import Learner
from engine.core.messages import codec

NOW_MS, HOUR_MS = 1_767_225_600_000, 3_600_000


def entries(count, actions, oldest_ms, now_ms, score, rng):
    made = blank(ENTRY, score=score, group=NO_GROUP, standing=UNANSWERED, sign=1).repeat(count)
    ages_ms, delays_ms = oldest_ms ** rng.random(count), np.minimum(rng.lognormal(10, 2, count), HOUR_MS)
    won = (rng.random(count) < 0.05) & (delays_ms < ages_ms)
    made["time_ms"], made["slot"] = now_ms - ages_ms, rng.integers(actions, size=count)
    made["closes_ms"], made["delay_ms"] = made["time_ms"] + HOUR_MS, delays_ms * won
    made["standing"][won] = POSITIVE
    return made


def cpu_ms(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return 1_000 * (time.process_time() - started)


def measure(actions, score):
    rng, catalogue, tally = np.random.default_rng(0), Catalogue(), Tally()
    learner = Learner(catalogue, tally)
    put = [{"action_id": n, "channel": "web", "direction": "inbound"} for n in range(actions)]
    catalogue.put(codec.encode_items("actions", put), [NOW_MS] * actions)
    tally.add([entries(1_000_000, actions, 8_760 * HOUR_MS, NOW_MS, score, rng)], catalogue)
    tally.advance(NOW_MS)
    timings = {"all published": cpu_ms(learner.refresh)}
    tally.add([entries(10, actions, 100, NOW_MS, score, rng)], catalogue)
    timings["after 10 events"] = cpu_ms(learner.refresh)
    timings["idle"] = cpu_ms(learner.refresh)
    for count in (1, 1_000_000):
        batch = entries(count, actions, 100, NOW_MS + 100, score, rng)
        timings[f"add {count:,}"] = cpu_ms(tally.history.add, batch, catalogue, NOW_MS)
    figures = ", ".join(f"{name} {ms:.1f} ms" for name, ms in timings.items())
    print(f"{actions:,} actions {'with' if score != NO_NUMBER else 'without'} scores: {figures}")


if __name__ == "__main__":
    for actions, score in ((10, NO_NUMBER), (10_000, NO_NUMBER), (10_000, 0.05)):
        measure(actions, score)
