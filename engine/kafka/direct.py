"""The few questions that librdkafka cannot ask a broker, put through aiokafka."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import Any

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.protocol import api
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Schema
from aiokafka.record import MemoryRecords
from confluent_kafka import KafkaError, KafkaException

from engine.kafka.cluster import REQUEST_S, Cluster, Partition, patiently

logging.getLogger("aiokafka").addHandler(logging.NullHandler())  # or each failed try is printed


_TEXT = CompactString("utf-8")
_RANGE = (("least", Int16), ("most", Int16))


def members(cluster: Cluster, roles: Sequence[str]) -> dict[str, int]:
    """The workers in each role's group. librdkafka aborts the process if the coordinator goes away during this."""

    async def ask(client: AIOKafkaClient) -> dict[str, int]:
        counts = {}
        for role in roles:
            coordinator = await client.coordinator_lookup(0, cluster.group(role))
            response = await client.send(coordinator, DescribeGroupsRequest([cluster.group(role)]))
            [(code, *_, joined)] = response.groups
            if code:
                raise errors.for_code(code)
            counts[role] = len(joined)
        return counts

    return _asked(cluster, ask)


def batch_around(cluster: Cluster, partition: Partition, offset: int) -> range:
    """The offsets of the producer's batch that holds this one, found without decompressing it."""

    async def ask(client: AIOKafkaClient) -> range:
        name = cluster.name(partition.topic)
        await client.add_topic(name)
        leader = client.cluster.leader_for_partition(TopicPartition(name, partition.number))
        if leader in (None, -1):
            raise errors.LeaderNotAvailableError
        # A broker returns the first batch whole, however few bytes are asked for.
        response = await client.send(
            leader, FetchRequest(0, 1, 1, 0, [(name, [(partition.number, offset, 1)])])
        )
        [(_, [(_, code, *_, records)])] = response.topics
        if code or (batch := MemoryRecords(records).next_batch()) is None:
            raise errors.for_code(code or -1)
        return range(batch.base_offset, batch.next_offset)

    return _asked(cluster, ask)


def metadata_versions(cluster: Cluster) -> set[int]:
    """The highest `metadata.version` that each broker supports. Kafka does not name its release."""

    async def ask(client: AIOKafkaClient) -> set[int]:
        levels = set()
        for broker in client.cluster.brokers():
            features = (await client.send(broker.nodeId, _FeaturesRequest())).features or ()
            levels |= {most for name, _, most in features if name == "metadata.version"}
        return levels

    return _asked(cluster, ask)


def _asked[R](cluster: Cluster, ask: Callable[[AIOKafkaClient], Awaitable[R]]) -> R:
    async def connected() -> R:
        client = AIOKafkaClient(request_timeout_ms=int(REQUEST_S * 1000), **cluster.for_aiokafka())
        try:
            await client.bootstrap()
            return await ask(client)
        except (errors.KafkaError, OSError) as error:
            code = error.errno if isinstance(error, errors.BrokerResponseError) else KafkaError._TRANSPORT
            raise KafkaException(KafkaError(code, str(error))) from None
        finally:
            await client.close()

    with ThreadPoolExecutor(1) as thread:  # the caller's own may be running an event loop
        return patiently(lambda: thread.submit(asyncio.run, connected()).result(), REQUEST_S)


class _FeaturesResponse(api.Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 18, 3
    SCHEMA = Schema(
        ("error_code", Int16),
        ("apis", CompactArray(("key", Int16), *_RANGE, tagged_fields=())),
        ("throttle_time_ms", Int32),
        tagged_fields=[(0, "features", CompactArray(("name", _TEXT), *_RANGE, tagged_fields=()))],
    )


class _FeaturesRequest(api.RequestStruct):  # type: ignore[misc]
    """ApiVersions at version 3, the first that lists features. aiokafka stops at version 2."""

    API_KEY, API_VERSION, RESPONSE_TYPE = 18, 3, _FeaturesResponse
    SCHEMA = Schema(("software_name", _TEXT), ("software_version", _TEXT), tagged_fields=())

    def __init__(self) -> None:
        super().__init__("decision-engine", "1")

    def prepare(self, versions: object) -> _FeaturesRequest:
        return self

    def parse_response_header(self, frame: BytesIO) -> Any:
        return api.ResponseHeader_v0.decode(frame)  # this one response never has the flexible header
