"""`Client`: the methods of `Engine`, carried out by workers through Kafka."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from confluent_kafka import Message

from engine.clock import Patience, now_ms
from engine.core.arrays import Rows
from engine.core.catalogue import Catalogue
from engine.core.catalogue.drafts import Draft
from engine.core.catalogue.settings import Settings
from engine.core.counting.daily import Daily
from engine.core.counting.events import Events
from engine.core.counting.intake import KINDS, Kind
from engine.core.counting.sales import Sales
from engine.core.evaluation.gains import Gain, gains
from engine.core.evaluation.lift import Lift
from engine.core.learning.maturity import reach_caps
from engine.core.learning.personal.report import ChannelPredictors, predictor_reports
from engine.core.messages import Belief, CheckedRequest, Decision, ReachCap
from engine.core.messages.refusals import BadItem
from engine.core.outbound.budgets import BindingBudget, binding_budgets
from engine.core.suppression.spells import each_person
from engine.interface import Interface
from engine.kafka import exchange, models, reports, topics
from engine.kafka.cluster import Cluster, Partition, explained
from engine.kafka.formats import BudgetRecord, Report, unpack
from engine.kafka.reader import Reader, read_latest
from engine.kafka.totals import Totals, TotalsReader
from engine.kafka.view import CATALOGUE, SPELLS, View
from engine.kafka.writer import Records, Writer

_SEND_RECORDS = 50_000


class Client(Interface):
    """Talks to the workers that serve `prefix`. Threads may share one; their calls take turns.

    `kafka` holds Kafka's dotted client settings, such as `{"security.protocol": "SSL"}`. `timeout` is how many
    seconds a call may wait without progress. With `create_topics=False`, missing topics are an error.
    """

    def __init__(
        self,
        bootstrap_server: str = "localhost:9092",
        *,
        prefix: str = "engine",
        kafka: Mapping[str, object] | None = None,
        timeout: float = 30,
        create_topics: bool = True,
    ) -> None:
        self.timeout = timeout
        self.cluster = Cluster(bootstrap_server, prefix, kafka)
        self.cluster.patience_s = timeout
        self._lock = threading.RLock()
        self._readers: list[View | exchange.Exchange | TotalsReader] = []
        with self._turn():
            if create_topics:
                topics.create_missing(self.cluster, topics.Layout(), topics.FOR_CLIENTS)
            self.writer = Writer(self.cluster, compression_type="lz4")

    def configure(self, **changes: object) -> Settings:
        with self._turn():
            return self._view.configure(self.writer, changes)

    def sync(self, timeout: float | None = None) -> None:
        timeout_s = self.timeout if timeout is None else timeout
        with self._turn():
            ends = self.cluster.offsets([*self.cluster.partitions(*KINDS), *CATALOGUE], "stable")
            # A caller can have a decision a moment before `offers` shows that its transaction has ended.
            ends |= self.cluster.offsets(self.cluster.partitions("offers"), "end")
            self._await_report(ends, timeout_s)
            self._await_stable("spells", self.cluster.offsets([SPELLS], "end")[SPELLS])
            if (catalogue := self._view.catch_up()).predictors:
                self._await_training(catalogue.settings.predictors, timeout_s)
                self._await_report(self.cluster.offsets([models.MODELS], "end"), timeout_s)
            # The report and the beliefs commit together, but each topic shows that at its own moment.
            self._learned.catch_up(self.cluster.offsets(self._learned.partitions, "end"))
            stale = list(self._learned.beliefs.current().values())
            patience = Patience(timeout_s)
            while stale := [belief for belief in stale if not self._has_cap(belief)]:
                if patience.has_run_out(len(stale)):
                    raise TimeoutError(
                        f"the reach cap of {stale[0].action_id!r} was not published in {timeout_s:g} s"
                    )
                time.sleep(0.005)
                self._learned.poll()

    def beliefs(self) -> dict[str, Belief]:
        with self._turn():
            self._learned.catch_up()
            return dict(self._learned.beliefs.current())

    def reach_caps(self) -> dict[str, ReachCap]:
        with self._turn():
            self._learned.catch_up()
            return dict(self._learned.reach_caps.current())

    def lift(self) -> dict[str, Lift]:
        with self._turn():
            return report.lifts if (report := reports.read(self.cluster, all_lifts=True)) else {}

    def gains(self) -> dict[str, Gain]:
        with self._turn():
            report = self.progress()
        return report.gains if report and report.gains else gains(Sales(), Catalogue())

    def predictors(self) -> dict[str, ChannelPredictors]:
        with self._turn():
            return predictor_reports(models.read_findings(self.cluster), self._view.catch_up())

    def catalogue(self) -> Catalogue:
        """This client's own copy, with every acknowledged put in it. It changes in later calls."""
        with self._turn():
            return self._view.catch_up()

    def progress(self) -> Report | None:
        """What the published beliefs cover, or `None` if no worker has published any."""
        with self._turn():
            return reports.read(self.cluster)

    def totals(self) -> Totals:
        with self._turn():
            return self._totals.latest()

    def binding_budgets(self) -> dict[str, list[BindingBudget]]:
        with self._turn():
            return binding_budgets(self.catalogue(), self._uses([]), now_ms())

    def is_at_contact_limit(self, customer_id: str, channel: str) -> bool:
        """Only a hash of the id goes to Kafka, and only if the channel has a limit."""
        settings = self.settings()
        if not (settings.total_limit or settings.contact_limit_of(channel)):
            return False
        with explained():
            return exchange.is_at_limit(
                self.cluster, self.writer, next(each_person([customer_id])), channel, self.timeout
            )

    def stream_decisions(
        self, batches: Iterable[Sequence[bytes]], *, dry_run: Draft | None = None
    ) -> Iterator[list[Decision]]:
        """Decide many JSON requests, without queueing before inbound ones.

        Yields each batch's decisions, in order, and keeps a few batches under way. A dry run sees the real
        budgets and contacts, and its own, but commits nothing.
        """
        with explained():
            yield from exchange.stream(
                self.cluster, self.writer, self.catalogue(), batches, dry_run, self.timeout
            )

    def send_opt_outs(self, values: list[bytes]) -> None:
        """Send suppressions that have been checked, as JSON, and wait until they are in force."""
        with self._turn():
            for start in range(0, len(values), _SEND_RECORDS):
                self._send_in_force("suppressions", values[start : start + _SEND_RECORDS])

    def close(self) -> None:
        with self._lock:
            while self._readers:
                self._readers.pop().close()

    @cached_property
    def _view(self) -> View:
        self._readers.append(view := View(self.cluster))
        return view

    @cached_property
    def _learned(self) -> View:
        """Apart from `_view`, so that a caller who only records events does not follow the beliefs."""
        self._readers.append(view := View(self.cluster, learned=("beliefs", "reach-caps")))
        return view

    @cached_property
    def _totals(self) -> TotalsReader:
        self._readers.append(reader := TotalsReader(self.cluster))
        return reader

    @cached_property
    def _exchange(self) -> exchange.Exchange:
        self._readers.append(opened := exchange.Exchange(self.cluster, self.writer))
        return opened

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, explained():
            yield

    def _now_ms(self) -> int:
        return now_ms()

    def _daily(self) -> Daily:
        return self.totals().daily

    def _uses(self, action_ids: list[str]) -> dict[str, bytes | None]:
        with self._turn():
            latest = read_latest(self.cluster, "budgets")
        return {name: bytes(unpack(BudgetRecord, value)[1]) for name, value in latest.items()}

    def _put(self, values: list[bytes], now_ms: int) -> None:
        with self._turn():
            offsets = self._send_in_force("actions", values)
            self._view.catch_up()
            refused = list(map(self._view.refused.get, offsets))
        # Only another caller's put, at the same moment, can have made one of these wrong.
        if refusals := [refusal._replace(item=item) for item, refusal in enumerate(refused) if refusal]:
            raise BadItem("actions", refusals)

    def _suppress(self, values: list[bytes], spells: Rows) -> None:
        self.send_opt_outs(values)

    def _decide(self, values: list[bytes], requests: list[CheckedRequest], now_ms: int) -> list[Decision]:
        with self._turn():
            parts = [slice(start, start + _SEND_RECORDS) for start in range(0, len(values), _SEND_RECORDS)]
            return [
                d for part in parts for d in self._exchange.ask(values[part], requests[part], self.timeout)
            ]

    def _dry_run(self, values: list[bytes], draft: Draft, now_ms: int) -> list[Decision]:
        return [decision for part in self.stream_decisions([values], dry_run=draft) for decision in part]

    def _record(self, kind: Kind, values: list[bytes], events: Events, now_ms: int) -> None:
        with self._turn():
            for start in range(0, len(values), _SEND_RECORDS):
                self.writer.send(Records(kind, values[start : start + _SEND_RECORDS]))

    def _send_in_force(self, topic: str, values: list[bytes]) -> list[int]:
        """Returns their offsets, once every reader can get that far."""
        receipts: list[Message] = []
        self.writer.send(Records(topic, values, receipts=receipts))
        offsets = [receipt.offset() or 0 for receipt in receipts]
        self._await_stable(topic, max(offsets, default=-1) + 1)
        return offsets

    def _await_stable(self, topic: str, end: int) -> None:
        """Nobody reads past a transaction that is still open, so a record behind one is not in force."""
        partition, patience = Partition(topic), Patience(self.timeout)
        while (stable := self.cluster.offsets([partition], "stable")[partition]) < end:
            if patience.has_run_out():
                raise TimeoutError(
                    f"the change is NOT in force: a producer has left a transaction open at offset {stable} of "
                    f"{self.cluster.name(topic)}. The change is stored, and takes effect when that producer "
                    "commits, aborts or is restarted"
                )
            time.sleep(0.05)

    def _await_report(self, ends: dict[Partition, int], timeout_s: float) -> None:
        with Reader.of(self.cluster, "progress", from_start=False) as reader:
            report, patience = self.progress(), Patience(timeout_s)
            while lag := lag_of(report, ends):
                if patience.has_run_out(sum(lag.values())):
                    left = ", ".join(f"{count:,} offsets of {topic}" for topic, count in lag.items())
                    raise TimeoutError(
                        f"after {timeout_s:g} s without progress the beliefs still lack {left}: "
                        f"is a worker running for {self.cluster.prefix!r}?"
                    )
                report = reports.latest_of(reader.poll(0.1)) or report

    def _await_training(self, predictors: str, timeout_s: float) -> None:
        [end] = self.cluster.offsets(self.cluster.partitions("examples"), "end").values()
        patience = Patience(timeout_s)
        while (done := models.read_training(self.cluster)).position < end or done.predictors != predictors:
            if patience.has_run_out(end - done.position):
                raise TimeoutError(
                    f"after {timeout_s:g} s without progress the personal model is still behind: "
                    f"does a worker run the role `train` for {self.cluster.prefix!r}?"
                )
            time.sleep(0.05)
            predictors = self._view.catch_up().settings.predictors

    def _has_cap(self, belief: Belief) -> bool:
        """Whether the published cap follows from this belief, or from a later one."""
        cap = self._learned.reach_caps.current().get(belief.action_id)
        due = reach_caps([belief], self._learned.catalogue).values()
        return cap is not None and (cap.positives > belief.peak_positives or cap in due)


def lag_of(report: Report | None, ends: Mapping[Partition, int]) -> dict[str, int]:
    """For each topic that the report does not cover to its ends: how many offsets are missing."""
    lag: dict[str, int] = {}
    for (topic, number), end in ends.items():
        if (missing := end - (report.positions.get(topic, {}).get(number, 0) if report else 0)) > 0:
            lag[topic] = lag.get(topic, 0) + missing
    return lag
