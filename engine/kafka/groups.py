"""How many workers are in each role's consumer group.

Asked through aiokafka: librdkafka aborts the whole process if the coordinator goes away during this request.
"""

import asyncio
import logging
from collections.abc import Sequence

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka import KafkaError, KafkaException

from engine.kafka.cluster import REQUEST_S, Cluster, patiently

logging.getLogger("aiokafka").addHandler(logging.NullHandler())  # or each failed try is printed


def members(cluster: Cluster, roles: Sequence[str]) -> dict[str, int]:
    return patiently(lambda: asyncio.run(_members(cluster, roles)), REQUEST_S)


async def _members(cluster: Cluster, roles: Sequence[str]) -> dict[str, int]:
    admin = AIOKafkaAdminClient(request_timeout_ms=int(REQUEST_S * 1000), **cluster.for_aiokafka())
    counts = {}
    try:
        await admin.start()
        for role in roles:  # aiokafka misreads an answer about several groups
            [response] = await admin.describe_consumer_groups([cluster.group(role)])
            [(code, *_, joined)] = response.groups
            if code:
                raise errors.for_code(code)
            counts[role] = len(joined)
    except (errors.KafkaError, OSError) as error:
        code = error.errno if isinstance(error, errors.BrokerResponseError) else KafkaError._TRANSPORT
        raise KafkaException(KafkaError(code, str(error))) from None
    finally:
        await admin.close()
    return counts
