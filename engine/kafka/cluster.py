"""One engine's place on a Kafka cluster: its topics' names and offsets, and the settings of its clients."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, Literal, NamedTuple

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ListOffsetsResultInfo, OffsetSpec
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from engine.errors import BadInput, BrokerUnreachable, EngineError
from engine.kafka import security
from engine.kafka.topic_ids import take_id

REQUEST_S = 5.0
"""How long one request to the broker may take before it counts as failed."""

Edge = Literal["start", "stable", "end"]
"""`stable` is as far as a reader of committed records can get; `end` includes open transactions."""

THREADS = ThreadPoolExecutor(max_workers=1_024, thread_name_prefix="kafka")
"""For calls that may hang, and then have to be abandoned."""

_PREFIX = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_NOTE = "topic id "
_REFUSED = {KafkaError._AUTHENTICATION: "authentication", KafkaError._SSL: "tls"}
_PERMANENT = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "not_authorized",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "not_authorized",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "not_authorized",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "not_authorized",
    KafkaError.MSG_SIZE_TOO_LARGE: "topic_setting",
}

# librdkafka logs every failed reconnection; the engine reports the condition once, in its own words.
_LOG = logging.getLogger("engine.librdkafka")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class Partition(NamedTuple):
    topic: str
    """Without the prefix."""
    number: int = 0

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Topic(NamedTuple):
    id: str
    partitions: list[Partition]
    replicas: int = 1


@contextmanager
def explained() -> Iterator[None]:
    """Turn librdkafka's errors into the engine's, for callers who cannot wait for the broker."""
    try:
        yield
    except KafkaException as error:
        raise permanent(error) or BrokerUnreachable(
            "broker_unreachable", f"Kafka failed: {error.args[0].str()}"
        ) from None


def patiently[C](work: Callable[[], C], seconds: float = 30, also: tuple[type[Exception], ...] = ()) -> C:
    """Do work that is safe to repeat, on a broker that has answered but may be starting or electing leaders."""

    def passing(error: BaseException) -> bool:
        return (
            not permanent(error)
            if isinstance(error, KafkaException)
            else isinstance(error, (TimeoutError, *also))
        )

    return Retrying(
        stop=stop_after_delay(seconds), wait=wait_fixed(0.1), retry=retry_if_exception(passing), reraise=True
    )(work)


def permanent(error: KafkaException) -> EngineError | None:
    """The error as one for the operator, if trying again cannot help."""
    code = _PERMANENT.get(error.args[0].code())
    return EngineError(code, f"Kafka refused: {error.args[0].str()}") if code else None


class Cluster:
    """Connects at once. Its methods block, and raise `KafkaException` when the broker does not answer."""

    def __init__(self, bootstrap_server: str, prefix: str, kafka: Mapping[str, object] | None = None) -> None:
        if not _PREFIX.fullmatch(prefix):
            raise BadInput(f"the prefix {prefix!r} may hold only letters, digits, '.', '_' and '-'")
        self.address, self.prefix = bootstrap_server, prefix
        self.patience_s = 0.0
        """How long to go on asking for offsets while a partition has no leader."""
        self.pinned: dict[str, Topic] = {}
        """The topics as this process knows them. One that is deleted and made anew has another id."""
        self.settings = security.checked(kafka or {})
        errors: list[KafkaError] = []
        self._errors = errors

        def keep(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                errors[:] = [error]

        self.admin = self.client(AdminClient, {"error_cb": keep})
        self.brokers = self._connect()

    def client[C](self, kind: type[C], settings: Mapping[str, Any]) -> C:
        """A confluent-kafka client. The engine's own `settings` win over the user's."""
        defaults = {
            "client.id": self.prefix,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1_000,
            "enable.metrics.push": False,
            "log_level": 0,
            "logger": _LOG,
        }
        try:
            return kind({**defaults, **self.settings, **settings, "bootstrap.servers": self.address})  # type: ignore[call-arg]
        except KafkaException as error:
            raise EngineError("kafka_setting", error.args[0].str()) from None

    def for_aiokafka(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": [part.strip().rpartition("://")[2] for part in self.address.split(",")],
            "client_id": self.settings.get("client.id", self.prefix),
            **security.for_aiokafka(self.settings),
        }

    def name(self, topic: str) -> str:
        return f"{self.prefix}.{topic}"

    def short(self, name: str) -> str:
        return name[len(self.prefix) + 1 :]

    def at(self, partition: Partition, offset: int = OFFSET_INVALID) -> TopicPartition:
        return TopicPartition(self.name(partition.topic), partition.number, offset)

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        return patiently(lambda: self._describing(topics)(), self.patience_s)

    def pin(self, topics: Collection[str]) -> None:
        self.pinned = self.describe(topics) | self.pinned

    def pinned_ends(
        self, partitions: Collection[Partition], also: Iterable[str] = ()
    ) -> dict[Partition, int]:
        """The stable ends, if their topics and those in `also` are still the pinned ones."""

        def ask() -> dict[Partition, int]:
            described = self._describing({*also, *(partition.topic for partition in partitions)})
            ends = self.offsets(partitions, "stable")  # both requests are under way at once
            self.check_pinned(described())
            return ends

        return patiently(ask, self.patience_s)

    def check_pinned(self, found: Mapping[str, Topic]) -> None:
        for topic, now in found.items():
            if now.id != self.pinned.get(topic, now).id:
                raise EngineError(
                    "topic_replaced",
                    f"{self.name(topic)} was deleted and made anew while it was in use: restart",
                )

    def partitions(self, *topics: str) -> list[Partition]:
        found = self.describe(topics)
        if missing := [self.name(topic) for topic in topics if topic not in found]:
            raise EngineError(
                "missing_topic", f"{missing[0]} does not exist: check --prefix, or start `engine worker`"
            )
        return [partition for topic in topics for partition in found[topic].partitions]

    def offsets(
        self, partitions: Iterable[Partition], edge: Edge, *, patient: bool = True
    ) -> dict[Partition, int]:
        spec = OffsetSpec.earliest() if edge == "start" else OffsetSpec.latest()
        found = self._list(partitions, spec, edge, least=0, patient=patient)
        return {partition: answer.offset for partition, answer in found.items()}

    def offsets_since(self, partitions: list[Partition], time_ms: int) -> dict[Partition, int]:
        """Each partition's first offset at or after a time; its end if there is none."""
        ends = self.offsets(partitions, "end")
        found = self._list(partitions, OffsetSpec.for_timestamp(time_ms), "end")
        return {partition: ends[partition] if at.offset < 0 else at.offset for partition, at in found.items()}

    def last_arrival_ms(self, topic: str) -> int | None:
        found = self._list(self.partitions(topic), OffsetSpec.max_timestamp(), "end").values()
        return max((item.timestamp for item in found if item.offset >= 0), default=None)

    def group(self, role: str) -> str:
        return f"{self.prefix}.{role}"

    def outsider(self, role: str) -> bytes:
        """Group metadata for committing offsets as no member of the group, which then checks nothing."""
        with closing(self.client(Consumer, {"group.id": self.group(role)})) as consumer:
            metadata: bytes = consumer.consumer_group_metadata()
        return metadata

    def committed(
        self, role: str, partitions: list[Partition], *, stable: bool = True
    ) -> dict[Partition, int]:
        """The group's offsets; 0 where it has none. `stable` fails while a transaction holds one."""
        # Not the admin client's call: librdkafka aborts the process if the coordinator goes away during that.
        level = "read_committed" if stable else "read_uncommitted"
        settings = {"group.id": self.group(role), "enable.auto.commit": False, "isolation.level": level}
        with closing(self.client(Consumer, settings | {"coordinator.query.interval.ms": 100})) as consumer:
            found = consumer.committed([self.at(partition) for partition in partitions], REQUEST_S)
        if error := next((at.error for at in found if at.error), None):
            raise KafkaException(error)
        positions = {}
        for at in found:
            topic = self.short(at.topic)
            # A worker can commit once more after its topic was made anew. That offset means nothing there.
            note = _note(at)
            noted = note.startswith(_NOTE) and topic in self.pinned
            foreign = noted and not note.startswith(self.commit_note(topic))
            positions[Partition(topic, at.partition)] = 0 if foreign else max(at.offset, 0)
        return positions

    def commit_note(self, topic: str) -> str:
        """The metadata that goes with a committed offset."""
        return _NOTE + self.pinned[topic].id

    def trim(self, partition: Partition, offset: int) -> None:
        """Delete the records before `offset`."""
        [future] = self.admin.delete_records([self.at(partition, offset)], request_timeout=REQUEST_S).values()
        future.result()

    def _describing(self, topics: Iterable[str]) -> Callable[[], dict[str, Topic]]:
        """Send the request, and return what waits for its answer."""
        names = [self.name(topic) for topic in topics]
        futures = self.admin.describe_topics(TopicCollection(names), request_timeout=REQUEST_S)

        @self._refreshing(names[:1])
        def answer() -> dict[str, Topic]:
            found = {}
            for name, future in futures.items():
                error = future.exception(2 * REQUEST_S)
                if error and error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    continue
                topic, described = self.short(name), future.result()
                partitions = [Partition(topic, number) for number in range(len(described.partitions))]
                replicas = min(len(partition.replicas) for partition in described.partitions)
                found[topic] = Topic(take_id(described), partitions, replicas)
            return found

        return answer

    def _list(
        self,
        partitions: Iterable[Partition],
        spec: OffsetSpec,
        edge: Edge,
        least: int = -1,
        patient: bool = True,
    ) -> dict[Partition, ListOffsetsResultInfo]:
        wanted = {self.at(partition): spec for partition in partitions}
        if not wanted:
            return {}
        level = IsolationLevel.READ_COMMITTED if edge == "stable" else IsolationLevel.READ_UNCOMMITTED

        @self._refreshing({at.topic for at in wanted})
        def ask() -> dict[Partition, ListOffsetsResultInfo]:
            futures = self.admin.list_offsets(wanted, isolation_level=level, request_timeout=REQUEST_S)
            found = {
                Partition(self.short(at.topic), at.partition): f.result(2 * REQUEST_S)
                for at, f in futures.items()
            }
            # When a broker goes away in mid-request, librdkafka can report success with no offset.
            if any(answer.offset < least for answer in found.values()):
                raise KafkaException(KafkaError(KafkaError._TRANSPORT, "the broker gave no offset"))
            return found

        return patiently(ask, self.patience_s if patient else 0)

    @contextmanager
    def _refreshing(self, names: Collection[str]) -> Iterator[None]:
        """After a failure, the admin client would go on asking a former leader or controller for minutes."""
        try:
            yield
        except KafkaException as error:
            if not permanent(error):
                self.admin.poll(0)
                for name in names:
                    self.admin.list_topics(name, timeout=1)
            raise

    def _connect(self) -> int:
        def unanswered(error: BaseException) -> bool:
            self.admin.poll(0)
            return isinstance(error, KafkaException) and not any(
                last.code() in _REFUSED for last in self._errors
            )

        tries = Retrying(stop=stop_after_delay(REQUEST_S), retry=retry_if_exception(unanswered), reraise=True)
        try:
            return tries(lambda: len(self.admin.describe_cluster(request_timeout=1).result().nodes))
        except KafkaException:
            last = self._errors[0] if self._errors else None
        if last is not None and last.code() in _REFUSED:
            raise BrokerUnreachable(_REFUSED[last.code()], f"cannot connect to Kafka: {last.str()}")
        cause = f" ({last.str()})" if last is not None else ""
        raise BrokerUnreachable(
            "broker_unreachable",
            f"no Kafka broker answers at {self.address}{cause}: check --bootstrap-server and "
            "security.protocol, or start one with `engine broker`",
        )


def _note(committed: TopicPartition) -> str:
    """An offset's metadata. confluent-kafka reads past the end of what other clients wrote, so any bytes may follow."""
    try:
        return committed.metadata or ""
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")
