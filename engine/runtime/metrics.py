"""Prometheus metrics. The worker's processes share them through files, which the web process reads."""

import collections
import os
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, multiprocess
from prometheus_client.registry import REGISTRY

from engine.clock import now_ms
from engine.core.counting.intake import KINDS
from engine.core.messages import Decision
from engine.core.messages.refusals import Reason

_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 30, 300)
_PATHS = ("inbound", "outbound", "http")
_EMPTY_REASONS = (
    "no_actions",
    "no_candidates",
    "not_started",
    "ended",
    "suppressed",
    "ineligible",
    "reach_cap",
    "budget",
    "min_propensity",
    "contact_limit",
    "holdout",
    "no_baseline",
    "expired",
    "unknown_channel",
)


def from_zero[M: (Counter, Gauge, Histogram)](metric: M, labels: Iterable[str]) -> M:
    """Prometheus sees no increase in a series that begins with its first event, so an alert would miss that."""
    for label in labels:
        metric.labels(label)
    return metric


READY = Gauge(
    "engine_ready", "1 while the role owns its share and works on it", ["role"], multiprocess_mode="min"
)
BROKER_UP = Gauge("engine_broker_up", "1 while the role reaches Kafka", ["role"], multiprocess_mode="min")
LAG = Gauge(
    "engine_lag_records", "Records left in this worker's partitions", ["topic"], multiprocess_mode="sum"
)
STALLED = Gauge(
    "engine_stalled_partitions", "Partitions that keep failing", ["role"], multiprocess_mode="sum"
)
BELIEFS_AGE = Gauge(
    "engine_beliefs_age_seconds",
    "How far the beliefs are behind the clock; 0 unless this worker runs the belief agent",
    multiprocess_mode="sum",
)
UNLEARNED = from_zero(
    Gauge(
        "engine_unlearned_responses",
        "Late, early and orphan responses; 0 unless this worker runs the belief agent",
        ["kind"],
        multiprocess_mode="sum",
    ),
    ("late", "early", "orphan"),
)
EVENTS = from_zero(Counter("engine_events", "Impressions and responses taken in", ["topic"]), KINDS)
REPEATS = from_zero(
    Counter("engine_repeats", "Events that added nothing, and outbound decisions given again", ["kind"]),
    ("event", "decision"),
)
DEAD_LETTERS = from_zero(Counter("engine_dead_letters", "Refused messages", ["reason"]), get_args(Reason))
DECISIONS = from_zero(Counter("engine_decisions", "Decisions made", ["path"]), _PATHS)
EMPTY_DECISIONS = from_zero(
    Counter("engine_empty_decisions", "Decisions without an action", ["reason"]),
    # A request that is refused gets an empty decision with the same reason.
    (*_EMPTY_REASONS, *get_args(Reason)),
)
LATENCY = from_zero(
    Histogram(
        "engine_decision_seconds",
        "From the arrival of a batch's oldest request to its decision",
        ["path"],
        buckets=_SECONDS,
    ),
    _PATHS,
)


def start_role(role: str) -> None:
    """For the role's own process only: these gauges show the least value of any process that has them."""
    READY.labels(role).set(0)
    BROKER_UP.labels(role).set(1)  # the worker has just reached it
    STALLED.labels(role).set(0)


def registry() -> CollectorRegistry:
    """The metrics of all the worker's processes."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return REGISTRY
    everything = CollectorRegistry()
    multiprocess.MultiProcessCollector(everything)  # type: ignore[no-untyped-call]
    return everything


def not_ready(roles: list[str]) -> dict[str, str]:
    """Why each role that is not ready is not."""
    values = {
        (sample.name, sample.labels.get("role")): sample.value
        for metric in registry().collect()
        for sample in metric.samples
    }
    causes = {}
    for role in roles:
        if values.get(("engine_broker_up", role)) == 0:
            causes[role] = "waiting for the broker"
        elif values.get(("engine_stalled_partitions", role)):
            causes[role] = "a partition keeps failing; the log names it"
        elif not values.get(("engine_ready", role)):
            causes[role] = "joining its group"
    return causes


def decision_counter(decisions: Sequence[Decision], path: str, oldest_ms: int) -> Callable[[], None]:
    """What adds these decisions to the metrics, to be called once they are committed."""
    made, repeats = len(decisions), sum([decision.repeat for decision in decisions])
    empty = collections.Counter([decision.reason for decision in decisions if not decision.actions])

    def count() -> None:
        if made:
            DECISIONS.labels(path).inc(made)
            LATENCY.labels(path).observe(max(now_ms() - oldest_ms, 0) / 1000)
        if repeats:
            REPEATS.labels("decision").inc(repeats)
        for reason, number in empty.items():
            EMPTY_DECISIONS.labels(reason).inc(number)

    return count
