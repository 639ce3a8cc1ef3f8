"""Quix Streams, exactly once: python quix_app.py count|decide|personal ADDRESS PREFIX [JSON COMMIT_SECONDS]"""

import gc
import json
import sys
import time

import numpy as np
from joining import NO_COUNTS, UNSEEN, merged, recounted
from quixstreams import Application
from quixstreams.state.rocksdb import RocksDBOptions

job, address, prefix, *arguments = sys.argv[1:]
commit_s = float(arguments[1]) if arguments else 1
app = Application(
    address,
    consumer_group=f"{prefix}.count" if job == "count" else f"{prefix}.decide",
    processing_guarantee="exactly-once",
    auto_offset_reset="earliest",
    commit_interval=commit_s,
    consumer_poll_timeout=commit_s / 5,
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "socket.nagle.disable": True},
    producer_extra_config={
        "linger.ms": min(100, int(commit_s * 500)),
        "retry.backoff.ms": 2,
        "socket.nagle.disable": True,
        "queue.buffering.max.messages": 1_000_000,
    },
    rocksdb_options=RocksDBOptions(compression_type="none"),
    loglevel="WARNING",
)


def count(event, state):
    """State belongs to the record's key, which is the action."""
    if "request_id" not in event:
        return state.get("counts", NO_COUNTS)
    key = f"{event['request_id']}\0{event['customer_id']}"
    old = state.get(key, UNSEEN)
    if new := merged(old, event):
        state.set(key, new)
        state.set("counts", recounted(state.get("counts", NO_COUNTS), old, new))
    return None


def offers(beliefs):
    """Thompson sampling, drawn ahead in blocks to spare a numpy call for each request."""
    names, (alpha, beta), rng = list(beliefs), np.array(list(beliefs.values())).T, np.random.default_rng()
    means = (alpha / (alpha + beta)).tolist()
    while True:
        draws = rng.beta(alpha, beta, (64, len(names)))
        for best, draw in zip(draws.argmax(axis=1).tolist(), draws.max(axis=1).tolist(), strict=True):
            yield {
                "action_id": names[best],
                "propensity": means[best],
                "sampled_propensity": draw,
                "priority": draw,
            }


def decide(request):
    now_ms = time.time_ns() // 1_000_000
    return {**request, "time": now_ms, "group": "model", "repeat": False, "actions": [next(drawn)]}


if job == "count":
    counts = app.dataframe(app.topic(f"{prefix}.events")).apply(count, stateful=True).filter(bool)
    counts.to_topic(app.topic(f"{prefix}.counts"))
elif job == "personal":
    from personal import Personal

    answers = app.dataframe(app.topic(f"{prefix}.requests")).apply(Personal(json.loads(arguments[0])).handle)
    answers.filter(bool).to_topic(app.topic(f"{prefix}.decisions"))
else:
    drawn = offers(json.loads(arguments[0]))
    app.dataframe(app.topic(f"{prefix}.requests")).apply(decide).to_topic(app.topic(f"{prefix}.decisions"))
gc.freeze()
gc.set_threshold(200_000, 20, 20)
app.run()
