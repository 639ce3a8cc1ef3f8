"""From the ledger's entries, through the tally, to each action's belief."""

from collections.abc import Mapping

import numpy as np

from engine.core.arrays import Floats, Ints, Mask, Rows, grown
from engine.core.catalogue import Catalogue
from engine.core.counting.tally import Counts, Tally
from engine.core.learning.estimates import Estimates, Observations, intervals, widened
from engine.core.learning.personal.exposure import at_average, doubts
from engine.core.learning.personal.model import Model
from engine.core.learning.policies import POLICIES
from engine.core.messages import Belief

_NEGLIGIBLE = 0.02
"""A belief whose counts stand still is published again once it moves by this share of its own spread."""
_RIPER = 1.05
"""Time alone recomputes a channel once its quiet spell has grown by this factor."""


class Learner:
    def __init__(self, catalogue: Catalogue, tally: Tally | None = None) -> None:
        self.catalogue, self.tally = catalogue, tally or Tally()
        self.beliefs: dict[str, Belief] = {}
        self.models: dict[int, Model] = {}
        """The personal models in use, by channel number."""
        self._remodelled: set[int] = set()
        self._version = -1
        # By slot, as of the last refresh:
        self._counts: Ints = np.zeros((0, len(Counts._fields)), np.int64)
        self._revisions: Ints = np.zeros(0, np.int64)
        self._published: Floats = np.zeros((0, len(Estimates._fields)))
        # By channel:
        self._heard_ms: Ints = np.zeros(0, np.int64)
        self._due_ms: Ints = np.zeros(0, np.int64)

    def count(self, postings: list[Rows], watermark_ms: int) -> None:
        self.tally.add(postings, self.catalogue)
        self.tally.advance(watermark_ms)

    def use(self, models: Mapping[int, Model | None]) -> None:
        self._remodelled |= {number for number, own in models.items() if own is not self.models.get(number)}
        self.models = {number: model for number, model in {**self.models, **models}.items() if model}

    def refresh(self) -> list[Belief]:
        """Recompute the channels that changed. Return the beliefs that moved, and those of actions put since."""
        tally, catalogue = self.tally, self.catalogue
        if not (actions := len(catalogue.actions)):
            return []
        counts = np.column_stack(tally.counts(actions))
        revisions = grown(tally.history.revisions, actions)[:actions]
        touched = (counts != grown(self._counts, actions)).any(axis=1) | self._put(catalogue)
        heard = touched | (revisions != grown(self._revisions, actions))
        if self._remodelled:
            heard |= np.isin(catalogue.columns.channel, list(self._remodelled))
            self._remodelled.clear()
        self._counts, self._revisions, self._version = counts, revisions.copy(), catalogue.version

        now_ms = max(tally.now_ms, tally.history.latest_ms)
        slots = self._stale(catalogue, heard, now_ms)
        if not len(slots):
            return []
        new = self._estimates(slots, now_ms)
        self._published = grown(self._published, actions)
        moved = touched[slots] | _moved(Estimates(*self._published[slots].T), new)
        slots, rows = slots[moved], np.column_stack(new)[moved]
        self._published[slots] = rows
        return self._publish(slots, Estimates(*rows.T), catalogue)

    def _estimates(self, slots: Ints, now_ms: int) -> Estimates:
        catalogue, policy = self.catalogue, POLICIES[self.catalogue.settings.policy]
        counts, past = Counts(*self._counts[slots].T), self.tally.history.of(slots)
        channels = catalogue.columns.channel[slots]
        used = self.models.keys() & set(channels.tolist()) if policy.by_priority else ()
        if not (models := {number: self.models[number] for number in used}):
            return policy.estimates(Observations(slots, counts, past, catalogue, now_ms))
        average = at_average(past, slots, models.values())
        lifts = (average.shown.sum(axis=0) + 1e-9) / (past.shown.sum(axis=0) + 1e-9)
        trials = np.maximum(np.rint(counts.impressions * lifts).astype(np.int64), counts.positives)
        seen = Observations(slots, counts._replace(impressions=trials), average, catalogue, now_ms)
        return widened(policy.estimates(seen), doubts(models, slots, channels))

    def _put(self, catalogue: Catalogue) -> Mask:
        """By slot: whether the action, or the settings, changed since the last refresh."""
        if catalogue.version == self._version:
            return np.zeros(len(catalogue.actions), bool)
        put: Mask = np.maximum(catalogue.action_versions, catalogue.settings_version) > self._version
        return put

    def _stale(self, catalogue: Catalogue, heard: Mask, now_ms: int) -> Ints:
        """The slots, sorted by channel, of the channels with news, or for which enough time has passed."""
        channel, channels = catalogue.columns.channel, len(catalogue.channels)
        self._heard_ms, self._due_ms = grown(self._heard_ms, channels), grown(self._due_ms, channels)
        self._heard_ms[channel[heard]] = now_ms
        stale = np.zeros(channels, bool)
        stale[channel[heard | (self._due_ms[channel] < now_ms)]] = True
        self._due_ms[stale] = self._heard_ms[stale] + (now_ms - self._heard_ms[stale]) * _RIPER
        slots = np.flatnonzero(stale[channel])
        return slots[np.argsort(channel[slots], kind="stable")]

    def _publish(self, slots: Ints, new: Estimates, catalogue: Catalogue) -> list[Belief]:
        actions = [catalogue.actions[slot] for slot in slots.tolist()]
        counts = Counts(*self._counts[slots].T)
        names, priors = [action.action_id for action in actions], [action.prior for action in actions]
        low, high = intervals(new)
        columns = counts._asdict() | new._asdict() | {"positives": counts.positives, "low": low, "high": high}
        lists = {"action_id": names, "prior": priors} | {name: own.tolist() for name, own in columns.items()}
        beliefs = list(map(Belief, *(lists[field] for field in Belief.__struct_fields__), strict=True))
        self.beliefs.update(zip(names, beliefs, strict=True))
        return beliefs


def _moved(old: Estimates, new: Estimates) -> Mask:
    evidence = new.alpha + new.beta
    mean = new.alpha / evidence
    spread = np.sqrt(mean * (1 - mean) / (evidence + 1))
    old_evidence = np.maximum(old.alpha + old.beta, 1e-9)
    moves = (
        (old.alpha / old_evidence - mean) / spread,
        (old.propensity - new.propensity) / spread,
        old_evidence / evidence - 1,
        old.evidence / new.evidence - 1,
        (old.least_trials + 1) / (new.least_trials + 1) - 1,
        (old.score_scale / new.score_scale - 1) * 4,
    )
    moved: Mask = np.abs(moves).max(axis=0) > _NEGLIGIBLE
    return moved
