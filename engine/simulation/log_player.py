"""The real `Engine` on a user's log: it learns from each stretch of rows only after it has chosen for them."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from engine.core.arrays import Floats, Ints, sums_by
from engine.core.evaluation.doubly_robust import LoggedRows, Play
from engine.core.messages import Action, Attribute, Impression, Request, Response
from engine.embedded import Engine

PERSONAL = "personal"
"""Stands for `adaptive` with the personal model."""

_START_MS, _STEP_MS = 1_767_225_600_000, 3_600_000
_CHANNEL, _MEMORY = "logged", "1m"
_SHARED_DRAWS, _OWN_DRAWS, _CALL_ROWS = 2_000, 3, 20_000


def play(
    log: LoggedRows,
    policies: Sequence[str],
    rounds: int,
    seed: int,
    advance: Callable[[int], object] = lambda _: None,
) -> dict[str, Play]:
    """`advance` is told the percentage done."""
    plays = {name: Play(*np.zeros((3, len(log.actions)))) for name in policies}
    players = [_Player(log, seed, personal) for personal in {name == PERSONAL for name in policies}]
    for done, rows in enumerate(
        np.array_split(np.arange(len(log.actions)), min(rounds, len(log.actions))), 1
    ):
        for player in players:
            for name in (name for name in policies if (name == PERSONAL) == player.personal):
                for column, values in zip(plays[name], player.choose(name, rows), strict=True):
                    column[rows] = values
            player.learn(rows)
        advance(100 * done // rounds)
    return plays


class _Player:
    def __init__(self, log: LoggedRows, seed: int, personal: bool) -> None:
        self.personal, self._log, self._now_ms = personal, log, _START_MS
        predictors = "all" if personal else "none"
        self._engine = Engine(seed=seed, clock=lambda: self._now_ms, grace=_MEMORY, predictors=predictors)
        self._sums = np.zeros((3, len(log.action_ids)))
        """Each action's rows so far, its positives and its rewards."""
        self._put()

    def choose(self, policy: str, rows: Ints) -> Play:
        """The reward model is each action's mean so far, times the personal model's lift."""
        shown, positives, earned = self._sums
        usual = earned.sum() / max(shown.sum(), 1)
        doubt = shown.sum() / max(positives.sum(), 1) + 1  # rows that it takes to get a positive
        means, logged = (earned + doubt * usual) / (shown + doubt), self._log.actions[rows]
        if not self.personal:
            self._engine.configure(policy=policy)
            chosen, _ = self._decide([Request("r", "c", _CHANNEL)] * _SHARED_DRAWS)
            chances = np.bincount(chosen, minlength=len(means)) / _SHARED_DRAWS
            return Play(chances[logged], means[logged], np.full(len(rows), chances @ means))
        requests = [Request("r", row, _CHANNEL, attributes=self._attributes(row)) for row in rows.tolist()]
        chosen, lifts = self._decide(requests * _OWN_DRAWS)
        guesses = (means[chosen] * lifts).reshape(_OWN_DRAWS, -1)
        same = chosen.reshape(_OWN_DRAWS, -1) == logged
        logged_guesses = (guesses * same).sum(axis=0) / np.maximum(same.sum(axis=0), 1)
        return Play(same.mean(axis=0), logged_guesses, guesses.mean(axis=0))

    def learn(self, rows: Ints) -> None:
        log = self._log
        for part in np.array_split(rows, 1 + len(rows) // _CALL_ROWS):
            shown = [
                Impression(row, row, action, attributes=self._attributes(row))
                for row, action in zip(part.tolist(), log.actions[part].tolist(), strict=True)
            ]
            self._engine.record_impressions(shown)
            won = map(shown.__getitem__, np.flatnonzero(log.positives[part]).tolist())
            self._engine.record_responses(
                Response(own.request_id, own.customer_id, own.action_id, "positive") for own in won
            )
        for sums, values in zip(
            self._sums, (np.ones(len(rows)), log.positives[rows], log.rewards[rows]), strict=True
        ):
            sums += sums_by(log.actions[rows], values, len(sums))
        self._now_ms += _STEP_MS
        self._put()

    def _put(self) -> None:
        """An action's value is the mean reward of its positives, with 10 more at the mean of all actions."""
        _, positives, earned = self._sums
        usual = earned.sum() / positives.sum() if earned.any() else 1.0
        values = ((earned + 10 * usual) / (positives + 10)).tolist()
        self._engine.put_actions(
            Action(number, _CHANNEL, "inbound", response_window=_MEMORY, value=value)
            for number, value in enumerate(values)
        )
        rates = {int(name): belief.propensity for name, belief in self._engine.beliefs().items()}
        self._rates = np.array([rates[number] for number in range(len(values))])

    def _decide(self, requests: list[Request]) -> tuple[Ints, Floats]:
        """Each request's action, and its propensity over that of all customers."""
        parts = (requests[start : start + _CALL_ROWS] for start in range(0, len(requests), _CALL_ROWS))
        offers = [decision.actions[0] for part in parts for decision in self._engine.dry_run(part)]
        chosen = np.array([int(offer.action_id) for offer in offers])
        return chosen, np.array([offer.propensity for offer in offers]) / self._rates[chosen]

    def _attributes(self, row: int) -> dict[str, Attribute | None] | None:
        return (
            msgspec.json.decode(self._log.attributes[row]) if self.personal and self._log.attributes else None
        )
