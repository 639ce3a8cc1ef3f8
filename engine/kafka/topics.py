"""The topics that the engine needs: creating the missing ones, and checking those that exist."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, ResourceType

from engine.errors import EngineError
from engine.kafka.cluster import REQUEST_S, Cluster

RECORD_BYTES = 8 << 20

_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
_ARRIVAL = {"message.timestamp.type": "LogAppendTime"}
_EVERY_RECORD = {"cleanup.policy": "delete"}
_FOR_EVER = {**_EVERY_RECORD, "retention.ms": "-1", "retention.bytes": "-1"}
_LATEST = {"cleanup.policy": "compact"}
_LARGE = {"max.message.bytes": str(RECORD_BYTES)}
_SHORT_TAIL = {
    "segment.bytes": str(16 << 20),
    "segment.ms": str(_HOUR_MS),
    "min.cleanable.dirty.ratio": "0.1",
}
_TRIMMED = {"segment.bytes": str(128 << 20), "segment.ms": str(_HOUR_MS)}


class Layout(NamedTuple):
    partitions: int = 4
    journal_partitions: int = 12
    replication_factor: int | None = None


class Spec(NamedTuple):
    """`required` settings are checked; `advised` ones are only the defaults of a new topic."""

    partitions: int
    required: dict[str, str]
    advised: dict[str, str]
    fixed_partitions: bool = False


def specs(layout: Layout) -> dict[str, Spec]:
    def kept(days: float) -> dict[str, str]:
        length_ms = int(days * _DAY_MS)
        return {"retention.ms": str(length_ms), "segment.ms": str(min(length_ms, _DAY_MS))}

    wide, journal = layout.partitions, layout.journal_partitions
    return {
        "actions": Spec(1, _ARRIVAL | _FOR_EVER, {}, fixed_partitions=True),
        # Kafka forgets an idle group's offsets after 7 days; requests that outlived them would be decided again.
        "requests": Spec(wide, _ARRIVAL | _EVERY_RECORD, kept(3)),
        "impressions": Spec(wide, _ARRIVAL | _EVERY_RECORD, kept(14)),
        "responses": Spec(wide, _ARRIVAL | _EVERY_RECORD, kept(14)),
        "decisions": Spec(wide, _EVERY_RECORD | _LARGE, kept(7)),
        "beliefs": Spec(1, _LATEST, _SHORT_TAIL),
        "reach-caps": Spec(1, _LATEST, _SHORT_TAIL),
        "dead-letters": Spec(1, _EVERY_RECORD | _LARGE, kept(30)),
        "settings": Spec(1, _ARRIVAL | _FOR_EVER, {}, fixed_partitions=True),
        "progress": Spec(1, _LATEST, _SHORT_TAIL, fixed_partitions=True),
        "imports": Spec(1, _LATEST, _SHORT_TAIL, fixed_partitions=True),
        "budgets": Spec(1, _LATEST, _SHORT_TAIL, fixed_partitions=True),
        "outbound": Spec(wide, _EVERY_RECORD | _LARGE, kept(3)),
        "replies": Spec(1, _EVERY_RECORD | _LARGE, kept(1 / 24), fixed_partitions=True),
        "commitments": Spec(wide, _FOR_EVER | _LARGE, _TRIMMED),
        "journal": Spec(journal, _ARRIVAL | _FOR_EVER | _LARGE, _TRIMMED),
        "checkpoints": Spec(journal, _LATEST, _SHORT_TAIL),
        "entries": Spec(1, _FOR_EVER | _LARGE, _TRIMMED, fixed_partitions=True),
        "belief-state": Spec(
            1, _LATEST, _SHORT_TAIL | {"delete.retention.ms": str(_HOUR_MS)}, fixed_partitions=True
        ),
    }


PUBLIC = tuple(specs(Layout()))[:8]
FOR_CLIENTS = (*PUBLIC, "settings", "progress", "imports", "budgets", "outbound", "replies")
ALL = tuple(specs(Layout()))

_TWINS = {"checkpoints": "journal", "commitments": "outbound"}
"""Each of these keeps one partition for each partition of the other."""


class Fault(NamedTuple):
    topic: str
    detail: str
    fix: tuple[str, str] | None = None


class Wanted(NamedTuple):
    name: str
    partitions: int
    replication_factor: int
    config: dict[str, str]


def wanted(cluster: Cluster, layout: Layout, topics: Iterable[str] = ALL) -> list[Wanted]:
    """How each topic would be created. Three replicas, two of them in sync, where the cluster has three."""
    replicas = layout.replication_factor or min(cluster.brokers, 3)
    safe = {"min.insync.replicas": "2" if replicas >= 3 else "1"}
    existing, by_topic = cluster.describe(_TWINS.values()), specs(layout)
    new = []
    for topic in topics:
        spec, twin = by_topic[topic], existing.get(_TWINS.get(topic, ""))
        partitions = len(twin.partitions) if twin else spec.partitions
        new.append(Wanted(cluster.name(topic), partitions, replicas, safe | spec.advised | spec.required))
    return new


def create_missing(cluster: Cluster, layout: Layout, topics: Iterable[str] = ALL) -> None:
    existing = cluster.describe(topics)
    missing = [topic for topic in topics if topic not in existing]
    if not missing:
        return
    new = [NewTopic(*topic[:3], config=topic.config) for topic in wanted(cluster, layout, missing)]
    for name, future in cluster.admin.create_topics(new, request_timeout=30).items():
        if (error := future.exception()) and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            detail = f"cannot create {name}: {error.args[0].str()}; `engine topics` prints what is needed"
            raise EngineError("missing_topic", detail)
    deadline = time.monotonic() + 30
    while True:  # until every broker knows them and each partition has a leader
        try:
            cluster.offsets(cluster.partitions(*missing), "end")
            return
        except (KafkaException, EngineError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def faults(cluster: Cluster) -> Iterator[Fault]:
    """All that is missing or wrong."""
    existing, by_topic = cluster.describe(ALL), specs(Layout())
    yield from (Fault(topic, "does not exist") for topic in ALL if topic not in existing)
    for topic, values in configs(cluster, existing).items():
        count, twin = len(existing[topic].partitions), existing.get(_TWINS.get(topic, ""))
        if by_topic[topic].fixed_partitions and count != 1:
            yield Fault(topic, f"has {count} partitions, and must have 1")
        if twin and count != len(twin.partitions):
            other = cluster.name(_TWINS[topic])
            yield Fault(
                topic, f"has {count} partitions but {other} has {len(twin.partitions)}; neither may grow"
            )
        for name, value in by_topic[topic].required.items():
            if values[name] != value and not (name == "max.message.bytes" and int(values[name]) > int(value)):
                yield Fault(topic, f"has {name}={values[name]}, and needs {value}", (name, value))


def check(cluster: Cluster) -> None:
    if found := list(faults(cluster)):
        listed = "; ".join(f"{cluster.name(fault.topic)} {fault.detail}" for fault in found)
        advice = "; `engine topics --fix` changes settings" if any(fault.fix for fault in found) else ""
        raise EngineError("topic_setting", listed + advice)


def fix(cluster: Cluster) -> None:
    """Correct every wrong setting, and wait a moment for the brokers to show it."""
    deadline = time.monotonic() + REQUEST_S
    while (wrong := [(f.topic, f.fix) for f in faults(cluster) if f.fix]) and time.monotonic() < deadline:
        for topic, setting in wrong:
            entry = ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET)
            resource = ConfigResource(ResourceType.TOPIC, cluster.name(topic), incremental_configs=[entry])
            cluster.admin.incremental_alter_configs([resource], request_timeout=REQUEST_S)[resource].result()


def configs(cluster: Cluster, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, cluster.name(topic)) for topic in topics]
    futures = cluster.admin.describe_configs(resources, request_timeout=REQUEST_S) if resources else {}
    return {
        cluster.short(resource.name): {name: entry.value for name, entry in future.result().items()}
        for resource, future in futures.items()
    }
