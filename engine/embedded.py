"""`Engine`: the whole engine in the caller's process, with no broker."""

import threading
from collections.abc import Callable, Iterable
from itertools import compress

import msgspec
import numpy as np

from engine.clock import now_ms
from engine.core.arrays import Rows, stacked
from engine.core.catalogue import Catalogue
from engine.core.catalogue.drafts import Draft
from engine.core.catalogue.settings import Settings
from engine.core.clock_jump import JUMP_MS, ClockJump
from engine.core.counting import ledger
from engine.core.counting.daily import Daily
from engine.core.counting.events import Events
from engine.core.counting.intake import Kind
from engine.core.counting.offers import Offers
from engine.core.deciding.decider import Decider
from engine.core.evaluation.gains import Gain, gains
from engine.core.evaluation.lift import Lift, lifts
from engine.core.learning.learner import Learner
from engine.core.learning.maturity import reach_caps
from engine.core.learning.personal.findings import Findings
from engine.core.learning.personal.report import ChannelPredictors, predictor_reports
from engine.core.learning.personal.trainer import Trainer
from engine.core.messages import Belief, CheckedRequest, Decision, ReachCap
from engine.core.messages.requests import checked_requests
from engine.core.outbound import commitments, contacts
from engine.core.outbound.records import use_keys
from engine.core.store import DictStore
from engine.interface import Interface

_TICK_MS = 1_000
"""How far the clock may move before a decision waits for windows to close."""
_NEWS_SHARE, _NEWS_EVENTS = 0.01, 500
"""A decision waits for new events to be learned once they are this share of all, or this many."""
_WAITING_BYTES = 8 << 20


class Engine(Interface):
    """Decides and learns in memory. With a `seed` and a `clock` (epoch milliseconds) it is reproducible.

    Other keywords are the shared settings, such as `policy="thompson"`. Threads may share one.
    """

    def __init__(
        self, *, seed: int | None = None, clock: Callable[[], float] | None = None, **settings: object
    ) -> None:
        self._clock = clock or now_ms
        self._lock = threading.RLock()
        self._known = Catalogue(Settings.first(settings))
        self._ids = DictStore()
        self._offers, self._waiting, self._waiting_bytes = Offers(self._known), list[Events](), 0
        self._learner = Learner(self._known)
        self._learned_version = -1
        self._learned_ms = self._learned_events = self._trained_events = self._events = 0
        self._decider = Decider(self._known, np.random.default_rng(seed))
        self._committed, self._reports = DictStore(), list[Rows]()
        self._training = threading.Lock()
        """Taken before `_lock`, which a fit does not hold: it delays no other thread's decision."""
        self._trainer, self._examples, self._example_bytes = Trainer(), list[Events](), 0
        self._findings: dict[int, Findings] = {}
        self._latest_ms, self._has_state = 0, False
        self._jump: ClockJump | None = None

    def configure(self, **changes: object) -> Settings:
        with self._lock:
            self._known.configure(self._known.settings_after(changes), self._now_ms())
            return self._known.settings

    def sync(self, timeout: float | None = None) -> None:
        with self._training:
            self._train()
        with self._lock:
            self._learn(self._now_ms(), tick_ms=1, news=0)

    def beliefs(self) -> dict[str, Belief]:
        self.sync()
        with self._lock:
            return dict(self._learner.beliefs)

    def reach_caps(self) -> dict[str, ReachCap]:
        beliefs = self.beliefs()
        with self._lock:
            return reach_caps(beliefs.values(), self._known)

    def lift(self) -> dict[str, Lift]:
        self.sync()
        with self._lock:
            return lifts(self._learner.tally.cohorts, self._known)

    def gains(self) -> dict[str, Gain]:
        self.sync()
        with self._lock:
            return gains(self._learner.tally.sales, self._known)

    def predictors(self) -> dict[str, ChannelPredictors]:
        self.sync()
        with self._lock:
            return predictor_reports(self._findings, self._known)

    def close(self) -> None:
        """There is nothing to release; this lets an `Engine` stand in for a `Client`."""

    def _now_ms(self) -> int:
        """The clock, kept from stepping back, unless that shows its last jump to have been wild."""
        now_ms = int(self._clock())
        if not self._has_state:  # nothing counted or committed depends on the time yet
            if now_ms < self._latest_ms:
                self._known.rewind(now_ms)
                self._learner, self._learned_version = Learner(self._known), -1
            self._latest_ms = now_ms
            return now_ms
        if now_ms > self._latest_ms + JUMP_MS:
            now_ms = min(now_ms, int(self._clock()))
        if self._jump and self._jump.was_wild(now_ms):
            self._go_back(self._jump, max(now_ms, self._jump.from_ms))
        elif self._jump and self._jump.is_final(now_ms):
            self._jump.keep()
            self._jump = None
        if now_ms > self._latest_ms + JUMP_MS:
            self._count(self._latest_ms)
            stores = self._ids, self._committed
            self._jump = ClockJump(
                self._latest_ms, now_ms, self._learner.tally, stores, self._decider.suppressions
            )
        self._latest_ms = max(now_ms, self._latest_ms)
        return self._latest_ms

    def _go_back(self, jump: ClockJump, now_ms: int) -> None:
        self._queue_offers()
        tally, events, requests, decisions = jump.undo(now_ms)
        self._waiting = [events]
        self._known.rewind(now_ms)
        self._reports = []
        reports = contacts.reported(events.rows, self._known)
        if writes := commitments.restore(
            self._committed, self._decider, requests, decisions, now_ms, reports
        ):
            self._committed.write(writes)
        self._examples += jump.retractions()
        models, self._learner = self._learner.models, Learner(self._known, tally)
        self._learner.use(models)
        self._learned_version, self._latest_ms, self._jump = -1, now_ms, None

    def catalogue(self) -> Catalogue:
        return self._known

    def _daily(self) -> Daily:
        self.sync()
        return self._learner.tally.daily

    def _uses(self, action_ids: list[str]) -> dict[str, bytes | None]:
        return dict(zip(action_ids, self._committed.get(use_keys(action_ids)), strict=True))

    def _put(self, values: list[bytes], now_ms: int) -> None:
        self._known.put(values, [now_ms] * len(values))

    def _suppress(self, values: list[bytes], spells: Rows) -> None:
        self._decider.suppressions.add(spells)

    def _decide(self, values: list[bytes], requests: list[CheckedRequest], now_ms: int) -> list[Decision]:
        self._learn(now_ms, _TICK_MS, min(self._events * _NEWS_SHARE, _NEWS_EVENTS))
        decisions = self._commit(requests, now_ms)
        if self._offers.add(decisions, now_ms).size_bytes:
            self._has_state = True
            if self._offers.size_bytes > _WAITING_BYTES:
                self._count(now_ms)
        return _with_own_metadata(decisions)

    def _dry_run(self, values: list[bytes], draft: Draft, now_ms: int) -> list[Decision]:
        requests = checked_requests(values, draft.at_ms)
        self._learn(now_ms, tick_ms=1, news=0)
        decider = self._decider.under(draft.applied(self._known, now_ms))
        return _with_own_metadata(commitments.decide(self._committed, decider, requests, draft.at_ms)[0])

    def _commit(self, requests: list[CheckedRequest], now_ms: int) -> list[Decision]:
        """Decide, and store what the outbound requests and the contacts reported since the last call leave."""
        reports = stacked(self._reports, contacts.CONTACT) if self._reports else contacts.NO_CONTACTS
        self._reports.clear()
        decisions, writes = commitments.decide(self._committed, self._decider, requests, now_ms, reports)
        if writes.keys:
            self._committed.write(writes)
            self._committed.forget(now_ms)
            self._has_state = True
            if self._jump:
                outbound = self._known.outbound_channels
                new = [not decision.repeat and decision.channel in outbound for decision in decisions]
                self._jump.committed(list(compress(requests, new)), list(compress(decisions, new)))
        return decisions

    def _check_and_record(self, kind: Kind, events: Iterable[object]) -> None:
        super()._check_and_record(kind, events)
        # Impressions alone do not start a fit, since their responses often come in the next call.
        news = self._events - self._trained_events
        due = kind == "responses" and news > min(self._events * _NEWS_SHARE, _NEWS_EVENTS)
        if (due or self._example_bytes > _WAITING_BYTES) and self._training.acquire(blocking=False):
            try:
                self._train()
            finally:
                self._training.release()

    def _record(self, kind: Kind, values: list[bytes], events: Events, now_ms: int) -> None:
        if now_ms >= self._learner.tally.now_ms + _TICK_MS or self._waiting_bytes > _WAITING_BYTES:
            self._count(now_ms)
        self._queue(events)
        if self._known.outbound_channels and len(reports := contacts.reported(events.rows, self._known)):
            self._reports.append(reports)
        self._events, self._has_state = self._events + len(events.rows), True

    def _queue(self, events: Events) -> None:
        self._waiting.append(events)
        self._waiting_bytes += events.size_bytes
        if self._jump:
            self._jump.recorded(events)

    def _queue_offers(self) -> None:
        if self._offers:
            self._queue(self._offers.take())

    def _count(self, now_ms: int) -> None:
        self._queue_offers()
        if self._reports:
            self._commit([], now_ms)
        postings = []
        if self._waiting:
            events, counted_ms = Events.joined(self._waiting), self._learner.tally.now_ms
            posting = ledger.post(events, self._ids, self._known, counted_ms)
            self._decider.suppressions.add(posting.spells)
            self._waiting, self._waiting_bytes = [], 0
            if self._known.predictors and len(posting.examples):
                self._examples.append(examples := ledger.with_predictors(posting.examples, events, self._ids))
                self._example_bytes += examples.size_bytes
                if self._jump:
                    self._jump.posted(examples)
            self._ids.write(posting.writes)
            postings.append(posting.entries)
        self._learner.count(postings, now_ms)
        self._ids.forget(now_ms)

    def _learn(self, now_ms: int, tick_ms: int, news: float) -> None:
        recent = now_ms < self._learned_ms + tick_ms and self._events - self._learned_events <= news
        if recent and self._learned_version == self._known.version:
            return
        self._count(now_ms)
        changed = self._learner.refresh()
        self._decider.update(changed, reach_caps(changed, self._known).values())
        self._learned_version = self._known.version
        self._learned_ms, self._learned_events = now_ms, self._events

    def _train(self) -> None:
        if not self._known.had_predictors:
            return
        with self._lock:
            self._count(now_ms := self._now_ms())
            now_ms = self._jump.from_ms if self._jump else now_ms  # a wild clock must not empty the sample
            self._trainer.follow(self._known.predictors)
            for examples in self._examples:
                self._trainer.add(examples, self._known, now_ms)
            self._examples, self._example_bytes, self._trained_events = [], 0, self._events
        for channel, model, findings in self._trainer.train(now_ms):
            with self._lock:
                self._decider.use({channel: model})
                self._learner.use({channel: model})
                self._findings.pop(channel, None)
                self._findings |= {channel: findings} if findings else {}
                self._learned_version = -1  # so the next decision has beliefs that go with this model


def _with_own_metadata(decisions: list[Decision]) -> list[Decision]:
    """Until now it is the catalogue's own object."""
    for decision in decisions:
        for offer in decision.actions:
            if offer.metadata is not None:
                offer.metadata = msgspec.to_builtins(offer.metadata)
    return decisions
