"""The topics that the engine needs: creating the missing ones, and checking those that exist."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, ResourceType

from engine.clock import Patience
from engine.core.messages.times import DAY_MS, HOUR_MS
from engine.errors import EngineError
from engine.kafka.cluster import REQUEST_S, Cluster, patiently, permanent

RECORD_BYTES = 8 << 20

_ARRIVAL = {"message.timestamp.type": "LogAppendTime"}
_EVERY_RECORD = {"cleanup.policy": "delete"}
_FOR_EVER = {**_EVERY_RECORD, "retention.ms": "-1", "retention.bytes": "-1"}
_LATEST = {"cleanup.policy": "compact"}
_LARGE = {"max.message.bytes": str(RECORD_BYTES)}
_AT_LEAST = ("max.message.bytes", "min.insync.replicas")
"""A larger value than the required one does as well."""
# Confluent Cloud allows no segment smaller or shorter than these.
_SEGMENT_BYTES, _SEGMENT_MS = 50 << 20, 4 * HOUR_MS
_SHORT_TAIL = {"segment.bytes": str(_SEGMENT_BYTES), "segment.ms": str(_SEGMENT_MS)}
_PAGES = {"delete.retention.ms": str(HOUR_MS)}
_CLEANED = {"max.compaction.lag.ms": str(DAY_MS)}
"""So that a predictor that was dropped leaves the older records too."""
_TRIMMED = {"segment.bytes": str(128 << 20), "segment.ms": str(_SEGMENT_MS)}

_REPLICAS = 3
_BROKERS_S = 10
"""How long creating topics waits for brokers that are down."""
_KAFKAS_OWN = {
    "__consumer_offsets": "offsets.topic.replication.factor",
    "__transaction_state": "transaction.state.log.replication.factor",
}
"""Kafka's topics that the engine cannot work without, and the settings that give their replicas."""


class Layout(NamedTuple):
    partitions: int = 4
    journal_partitions: int = 4
    replication_factor: int | None = None


class Spec(NamedTuple):
    """`required` settings are checked; `advised` ones are only what a new topic gets if the broker allows."""

    partitions: int
    required: dict[str, str]
    advised: dict[str, str]
    fixed_partitions: bool = False


def specs(layout: Layout) -> dict[str, Spec]:
    def kept(days: float) -> dict[str, str]:
        length_ms = int(days * DAY_MS)
        return {"retention.ms": str(length_ms), "segment.ms": str(DAY_MS if days >= 1 else _SEGMENT_MS)}

    wide, journal = layout.partitions, layout.journal_partitions
    return {
        "actions": Spec(1, _ARRIVAL | _FOR_EVER, {}, fixed_partitions=True),
        # Kafka forgets an idle group's offsets after 7 days; requests that outlived them would be decided again.
        "requests": Spec(wide, _ARRIVAL | _EVERY_RECORD, kept(3)),
        "impressions": Spec(wide, _ARRIVAL | _EVERY_RECORD, kept(14)),
        "responses": Spec(wide, _ARRIVAL | _EVERY_RECORD, kept(14)),
        "suppressions": Spec(1, _ARRIVAL | _FOR_EVER, {}, fixed_partitions=True),
        "decisions": Spec(wide, _EVERY_RECORD | _LARGE, kept(7)),
        "beliefs": Spec(1, _LATEST, _SHORT_TAIL),
        "reach-caps": Spec(1, _LATEST, _SHORT_TAIL),
        "dead-letters": Spec(1, _EVERY_RECORD | _LARGE, kept(30)),
        "settings": Spec(1, _ARRIVAL | _FOR_EVER, {}, fixed_partitions=True),
        "progress": Spec(1, _LATEST, _SHORT_TAIL, fixed_partitions=True),
        "imports": Spec(1, _LATEST, _SHORT_TAIL, fixed_partitions=True),
        "budgets": Spec(1, _LATEST, _SHORT_TAIL, fixed_partitions=True),
        # One owner has all channels. Format 1 made more partitions, which only pass their records on.
        "outbound": Spec(1, _ARRIVAL | _EVERY_RECORD | _LARGE, kept(3)),
        "replies": Spec(1, _EVERY_RECORD | _LARGE, kept(1 / 24), fixed_partitions=True),
        "offers": Spec(wide, _ARRIVAL | _EVERY_RECORD | _LARGE, kept(7)),
        "commitments": Spec(1, _ARRIVAL | _FOR_EVER | _LARGE, _TRIMMED),
        "journal": Spec(journal, _ARRIVAL | _FOR_EVER | _LARGE, _TRIMMED),
        "checkpoints": Spec(journal, _LATEST, _SHORT_TAIL),
        "entries": Spec(1, _FOR_EVER | _LARGE, _TRIMMED, fixed_partitions=True),
        "belief-state": Spec(1, _LATEST, _SHORT_TAIL | _PAGES, fixed_partitions=True),
        "catalogue": Spec(1, _FOR_EVER, _SHORT_TAIL, fixed_partitions=True),
        "totals": Spec(1, _LATEST | _LARGE, _SHORT_TAIL | _PAGES, fixed_partitions=True),
        "spells": Spec(1, _FOR_EVER | _LARGE, {}, fixed_partitions=True),
        "examples": Spec(1, _ARRIVAL | _EVERY_RECORD | _LARGE, kept(7), fixed_partitions=True),
        "trainer-state": Spec(1, _LATEST, _SHORT_TAIL | _PAGES | _CLEANED, fixed_partitions=True),
        "models": Spec(1, _ARRIVAL | _LATEST | _LARGE, _SHORT_TAIL | _CLEANED, fixed_partitions=True),
        "findings": Spec(1, _ARRIVAL | _LATEST | _LARGE, _SHORT_TAIL | _CLEANED, fixed_partitions=True),
    }


PUBLIC = tuple(specs(Layout()))[:9]
FOR_CLIENTS = (*PUBLIC, "settings", "progress", "imports", "budgets", "outbound", "replies", "offers")
FOR_CLIENTS += ("examples", "models", "findings", "spells", "totals")
ALL = tuple(specs(Layout()))

_TWINS = {"checkpoints": "journal", "commitments": "outbound"}
"""Each of these keeps one partition for each partition of the other."""

_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
"""How brokers say that they do not allow a setting."""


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
    replicas = layout.replication_factor or _replicas_for(cluster)
    safe = _durable(replicas)
    existing, by_topic = cluster.describe(set(_TWINS.values())), specs(layout)
    new = []
    for topic in topics:
        spec, twin = by_topic[topic], existing.get(_TWINS.get(topic, ""))
        partitions = len(twin.partitions) if twin else spec.partitions
        new.append(Wanted(cluster.name(topic), partitions, replicas, safe | spec.advised | spec.required))
    return new


def create_missing(cluster: Cluster, layout: Layout, topics: Collection[str] = ALL) -> dict[str, list[str]]:
    """Returns, for each topic that the broker would not take as it was wanted, the settings left out."""
    existing = cluster.describe(topics)
    missing = [topic for topic in topics if topic not in existing]
    if not missing:
        return {}
    left_out = _create(cluster, wanted(cluster, layout, missing))
    # Until every broker knows them and each partition has a leader.
    patiently(lambda: cluster.offsets(cluster.partitions(*missing), "end"), also=(EngineError,))
    return left_out


def faults(cluster: Cluster) -> Iterator[Fault]:
    """All that is missing or wrong. A setting that the broker does not report is taken to be right."""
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
        for name, value in (by_topic[topic].required | _durable(existing[topic].replicas)).items():
            found = values.get(name, value)
            if int(found) < int(value) if name in _AT_LEAST else found.lower() != value.lower():
                yield Fault(topic, f"has {name}={found}, and needs {value}", (name, value))


def upgrade(cluster: Cluster, corrected: Callable[[Fault], object]) -> None:
    """Correct the settings that earlier releases did not ask for, and raise if anything else is wrong."""

    def is_new(topic: str, name: str) -> bool:
        return name in _durable(_REPLICAS) or (name in _ARRIVAL and topic in ("outbound", "commitments"))

    if found := fix(cluster, is_new, corrected):
        listed = "; ".join(f"{cluster.name(fault.topic)} {fault.detail}" for fault in found)
        advice = "; `engine topics --fix` changes settings" if any(fault.fix for fault in found) else ""
        raise EngineError("topic_setting", listed + advice)


def fix(
    cluster: Cluster,
    chosen: Callable[[str, str], bool] = lambda topic, name: True,
    corrected: Callable[[Fault], object] = lambda fault: None,
) -> list[Fault]:
    """Correct the chosen settings, wait a moment for the brokers to show it, and return what is still wrong."""
    found, refused, changed = list(faults(cluster)), dict[Fault, str](), set[Fault]()
    for fault in found:
        if fault.fix and chosen(fault.topic, fault.fix[0]):
            if cause := _change(cluster, fault.topic, *fault.fix):
                refused[fault] = cause
            else:
                changed.add(fault)
    patience = Patience(REQUEST_S)
    while changed.intersection(found) and not patience.has_run_out():
        time.sleep(0.05)
        found = list(faults(cluster))
    for fault in sorted(changed.difference(found)):
        corrected(fault)
    return [
        fault._replace(detail=f"{fault.detail} (the broker refused the change: {refused[fault]})")
        if fault in refused
        else fault
        for fault in found
    ]


def configs(cluster: Cluster, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    """Each topic's settings. Some services leave out those that they lack or keep to themselves."""
    resources = [ConfigResource(ResourceType.TOPIC, cluster.name(topic)) for topic in topics]
    futures = cluster.admin.describe_configs(resources, request_timeout=REQUEST_S) if resources else {}
    return {
        cluster.short(resource.name): {
            name: entry.value for name, entry in future.result().items() if entry.value
        }
        for resource, future in futures.items()
    }


def _create(cluster: Cluster, new: list[Wanted]) -> dict[str, list[str]]:
    """Brokers word their refusals as they like, so trial finds the settings that they mean."""
    by_topic, patience = specs(Layout()), Patience(_BROKERS_S)
    whole = {topic.name: topic for topic in new}
    trials = {topic.name: _trials(topic, by_topic[cluster.short(topic.name)]) for topic in new}
    left_out = {}
    while new:
        asked, new = {topic.name: topic for topic in new}, []
        for name, error in _ask_to_create(cluster, asked.values()).items():
            topic, cause = asked[name], f"cannot create {name}: {error.str() if error else ''}"
            if error is None:
                left_out[name] = [setting for setting in whole[name].config if setting not in topic.config]
            elif error.code() in _REFUSED and (trial := next(trials[name], None)):
                new.append(trial)
            elif error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
                if patience.has_run_out():
                    raise EngineError(
                        "too_few_brokers",
                        f"{cause.rstrip('.')}. Start the brokers that are down; to keep fewer copies for good, "
                        "run `engine topics --fix --replication-factor N`",
                    )
                new.append(topic)
            elif error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise EngineError("missing_topic", f"{cause}; `engine topics` prints what is needed")
        if new:
            time.sleep(0.1)
    return {name: settings for name, settings in left_out.items() if settings}


def _trials(topic: Wanted, spec: Spec) -> Iterator[Wanted]:
    """The topic without one of its optional settings, then without two, and so on.

    The durable ones are optional here, since a service that keeps them to itself has safe values of its own.
    `faults` checks that it does.
    """
    optional = [name for name in reversed(topic.config) if name not in spec.required]
    for count in range(1, len(optional) + 1):
        for names in combinations(optional, count):
            yield topic._replace(config={name: v for name, v in topic.config.items() if name not in names})


def _ask_to_create(
    cluster: Cluster, new: Iterable[Wanted], *, dry_run: bool = False
) -> dict[str, KafkaError | None]:
    asked = [NewTopic(*topic[:3], config=topic.config) for topic in new]
    futures = cluster.admin.create_topics(asked, request_timeout=30, validate_only=dry_run)
    return {name: error.args[0] if (error := f.exception()) else None for name, f in futures.items()}


def _replicas_for(cluster: Cluster) -> int:
    """The cluster's size, up to three. Kafka lists only the brokers that are up, so other signs count too."""
    if cluster.brokers >= _REPLICAS:
        return _REPLICAS
    known = cluster.admin.list_topics(timeout=REQUEST_S)
    sizes = [len(known.brokers)]
    sizes += [len(part.replicas) for topic in known.topics.values() for part in topic.partitions.values()]

    if known.brokers:
        broker = ConfigResource(ResourceType.BROKER, str(min(known.brokers)))
        described = cluster.admin.describe_configs([broker], request_timeout=REQUEST_S)[broker]
        settings = {} if described.exception() else described.result()  # an ACL may hide them
        names = [name for topic, name in _KAFKAS_OWN.items() if topic not in known.topics]
        sizes += [int(settings[name].value or 0) for name in names if name in settings]

    # A KRaft controller places replicas on every broker that has ever joined, even if it is down now.
    probes = {cluster.name(f"size-{size}"): size for size in range(2, _REPLICAS + 1)}
    errors = _ask_to_create(
        cluster, [Wanted(name, 1, size, {}) for name, size in probes.items()], dry_run=True
    )
    sizes += [size for name, size in probes.items() if errors[name] is None]
    return min(max(sizes), _REPLICAS)


def _durable(replicas: int) -> dict[str, str]:
    """What keeps an acknowledged write when a broker is lost."""
    return {
        "min.insync.replicas": "2" if replicas >= _REPLICAS else "1",
        "unclean.leader.election.enable": "false",
    }


def _change(cluster: Cluster, topic: str, name: str, value: str) -> str | None:
    """Set one setting, or say why the broker does not allow it."""
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, cluster.name(topic), incremental_configs=[entry])
    try:
        cluster.admin.incremental_alter_configs([resource], request_timeout=REQUEST_S)[resource].result()
    except KafkaException as error:
        if not permanent(error) and error.args[0].code() not in (*_REFUSED, KafkaError._UNSUPPORTED_FEATURE):
            raise
        return str(error.args[0].str())
    return None
