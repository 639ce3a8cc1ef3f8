"""Vowpal Wabbit as a personal model: rules, one offer with its probability, and learning from each outcome.

What a request needs until its outcome comes is kept in a dict, so a crash would lose it.
"""

import random

from vowpalwabbit import Workspace


class Personal:
    def __init__(self, actions):
        self._model = Workspace("--cb_explore_adf --quiet -b 20 -q ca --epsilon 0.05")
        self._rules = [
            (f"|a {own['action_id']}", *(c["value"] for c in own["eligibility"])) for own in actions
        ]
        self._waiting = {}

    def handle(self, message):
        if "channel" in message:
            return self._decide(message)
        context, line, probability = self._waiting.pop(message["request_id"])
        # Its update touches only the chosen action, so the others are left out.
        self._model.learn([context, f"0:{-int('outcome' in message)}:{probability} {line}"])
        return None

    def _decide(self, request):
        given = request["attributes"]
        binned = (f"{name}_{round(v * 2) if isinstance(v, float) else v}" for name, v in given.items())
        context, age, region = "shared |c " + " ".join(binned), given["age"], given["region"]
        lines = [line for line, least_age, not_in in self._rules if age >= least_age and region != not_in]
        chances = self._model.predict([context, *lines])
        [place] = random.choices(range(len(lines)), chances)
        self._waiting[request["request_id"]] = context, lines[place], chances[place]
        offer = {"action_id": lines[place][3:], "propensity": 0.0, "probability": chances[place]}
        return {**request, "actions": [offer]}
