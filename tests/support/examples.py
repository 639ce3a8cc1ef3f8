"""The engine's examples, summed into the recount's shape."""

import json
from collections import Counter

import numpy as np
from recount import example

from engine.core.counting.entries import EXAMPLE
from engine.core.counting.events import GROUP_NAMES, NO_PREDICTORS, Events
from engine.kafka.formats import ExamplesHeader, unpack


def summed(batches, action_ids):
    """Each id must end with one example or none, however often it was taken back."""
    by_id = Counter()
    for rows, texts in batches:
        for row in rows:
            predictors = {}
            for key in row["predictors"].tolist():
                predictors |= {} if key == NO_PREDICTORS else json.loads(texts[key])
            group = GROUP_NAMES[row["group"]]
            outcome = ("positive", "negative", "unanswered")[row["standing"]]
            said = (
                int(row["position"]) or None,
                row["probability"],
                group,
                row["score"],
                outcome,
                float(row["value"]),
            )
            by_id[row["id"].tobytes(), example(predictors, action_ids[row["slot"]], *said)] += int(
                row["sign"]
            )
    left = [key for key, count in by_id.items() if count]
    assert set(by_id.values()) <= {0, 1} and len(dict(left)) == len(left)
    return Counter(found for _, found in left)


def of_records(values, action_ids):
    records = (unpack(ExamplesHeader, value) for value in values)
    return summed(
        (Events(np.frombuffer(body, EXAMPLE), head.predictors) for head, body in records), action_ids
    )
