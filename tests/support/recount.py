"""The counting rules, one event at a time, sharing no code with the engine.

Events and decisions are (message, arrival). `window_ms(action_id, arrival)` is the window in force.
"""

import json
import math
from collections import Counter, defaultdict

import numpy as np

FIELDS = ("impressions", "positives", "negatives", "pending", "late", "early", "orphans")
GROUPS = ("holdout", "baseline", "model", "control")
"""In the order in which they win, if the copies of an impression disagree."""
TWO_DAYS = 2 * 24 * 3600 * 1000


def recount(impressions, responses, window_ms, now_ms):
    shown, answers, counts = by_id(impressions), by_id(responses), defaultdict(Counter)
    for identity in shown.keys() | answers.keys():
        action = counts[identity[2]]
        if identity not in shown:
            action["orphans"] += 1
            continue
        outcome, mistimed, end, _ = judge(shown[identity], answers.get(identity, []), identity[2], window_ms)
        action.update(["impressions", mistimed])
        if outcome == "positive":
            action["positives"] += 1
        else:
            action["negatives" if outcome == "negative" or end < now_ms else "pending"] += 1
    return {name: {field: action[field] for field in FIELDS} for name, action in counts.items()}


def attributed(impressions, responses, window_ms, product_of):
    """The responses, with the three ids given to those that had no request id. Unprompted ones are left out."""
    by_customer, found = defaultdict(list), []
    for identity, copies in by_id(impressions).items():
        start, first = min(time for _, time, _ in copies), min(arrival for _, _, arrival in copies)
        by_customer[identity[1]].append((start, start + window_ms(identity[2], first), identity))
    for message, arrival in responses:
        if message.get("request_id") is not None:
            found.append((message, arrival))
        elif fitting := [
            (start, identity)
            for start, end, identity in by_customer[message["customer_id"]]
            if start <= message["time"] <= end and message["product_id"] == product_of(identity[2])
        ]:
            ids = dict(zip(("request_id", "customer_id", "action_id"), max(fitting)[1], strict=True))
            found.append((message | ids | {"outcome": "positive"}, arrival))
    return found


def kept_out(impressions, sales, window_ms, product_of, rule, now_ms):
    """The pairs of a customer and a product that `rule` suppresses now. All responses are sales of a product."""
    kept = {
        (s["customer_id"], s["product_id"]) for s, _ in sales if now_ms < s["time"] + rule["after_positive"]
    }
    won, closes = by_id(attributed(impressions, sales, window_ms, product_of)), defaultdict(list)
    for identity, copies in by_id(impressions).items():
        if identity not in won:
            end = judge(copies, [], identity[2], window_ms)[2]
            closes[identity[1], product_of(identity[2])].append(end)
    for pair, ends in closes.items():
        ends.sort()
        for first, last in zip(ends, ends[rule["count"] - 1 :], strict=False):
            if last - first <= rule["within"] and last <= now_ms < last + rule["pause"]:
                kept.add(pair)
    return kept


def rejoin(decisions, impressions, responses, window_ms, grace_ms, *, control_group, predictors):
    """The examples, as a count of `example`s. `predictors` are the attributes that the setting names."""
    offers = defaultdict(list)
    for decision, arrival in decisions:
        chosen = decision["actions"]
        grouped = control_group or decision["group"] != "model"
        if len(chosen) == 1 and not (grouped or decision.get("attributes") or "score" in chosen[0]):
            continue  # plain
        for position, offer in enumerate(chosen, 1):
            name, time = offer["action_id"], decision["time"]
            figures = offer.get("score", math.inf), offer.get("probability", math.inf)
            until = max(time, arrival) + window_ms(name, arrival) + grace_ms
            said = (
                time,
                position,
                GROUPS.index(decision["group"]),
                *figures,
                until,
                decision.get("attributes", {}),
            )
            offers[decision["request_id"], decision["customer_id"], name].append(said)

    examples, answers = Counter(), by_id(responses)
    for identity, shown in by_id(impressions).items():

        def own(field, otherwise, shown=shown):
            return min(
                (message[field] for message, _, _ in shown if message.get(field) is not None),
                default=otherwise,
            )

        sent = [pair for message, _, _ in shown for pair in (message.get("attributes") or {}).items()]
        attributes = {name: value for name, value in sent if name in predictors and value is not None}
        first = min(offers.get(identity, ()), key=lambda said: said[:-1], default=None)
        if first and min(arrival for _, _, arrival in shown) <= first[-2]:
            _, position, place, score, probability, _, logged = first
            attributes, group = logged | attributes, GROUPS[place]
        elif attributes:
            position, group, score, probability = None, None, math.inf, math.inf
        else:
            continue
        groups = {message.get("group") for message, _, _ in shown}
        group = next((name for name in GROUPS if name in groups), group)
        outcome, _, _, value = judge(shown, answers.get(identity, []), identity[2], window_ms)
        said = own("position", position), probability, group, own("score", score)
        examples[example(attributes, identity[2], *said, outcome, value)] += 1
    return examples


def example(predictors, action, position, probability, group, score, outcome, value):
    """Scores and probabilities are kept to seven digits. One that is absent is infinite."""
    probability, score = np.float32([probability, score]).tolist()
    return json.dumps(predictors, sort_keys=True), action, position, probability, group, score, outcome, value


def by_id(events):
    found = defaultdict(list)
    for message, arrival in events:
        identity = tuple(str(message[name]) for name in ("request_id", "customer_id", "action_id"))
        found[identity].append(
            (message, arrival if message.get("time") is None else message["time"], arrival)
        )
    return found


def judge(shown, answers, action_id, window_ms):
    """One impression's outcome so far, how its positive was mistimed, its window's end, and its value."""
    start = min(time for _, time, _ in shown)
    window = window_ms(action_id, min(arrival for _, _, arrival in shown))
    timed, mistimed = any(message.get("time") is not None for message, _, _ in shown), None
    positives = [
        (time, math.inf if message.get("value") is None else message["value"])
        for message, time, _ in answers
        if message["outcome"].lower() == "positive"
    ]
    if positives:
        time, value = min(positives)
        if timed and start - time > max(window, TWO_DAYS):
            mistimed = "early"
        elif time <= start + window:
            return "positive", None, start + window, 0 if value == math.inf else value
        else:
            mistimed = "late"
    refused = any(message["outcome"].lower() == "negative" for message, _, _ in answers)
    return "negative" if refused else "unanswered", mistimed, start + window, 0


def counts_of(beliefs):
    """Beliefs in the recount's shape."""
    counts = {name: {field: getattr(belief, field) for field in FIELDS} for name, belief in beliefs.items()}
    return {name: action for name, action in counts.items() if any(action.values())}
