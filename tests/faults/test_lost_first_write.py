"""A broker takes any sequence number from a producer that is new to a partition.

So if the first request is turned away and the second gets in, librdkafka reports both as written.
"""

import os
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from confluent_kafka import KafkaError, KafkaException

from engine.broker import HOST, Broker
from engine.kafka import topics
from engine.kafka.cluster import Cluster
from engine.kafka.reader import read_all
from engine.kafka.writer import Records, TransactionalWriter, Writer

PRODUCE = 0
FIRST_WITH_TOPIC_IDS = 13


def frames(connection):
    with suppress(OSError), connection.makefile("rb") as stream:
        while size := int.from_bytes(stream.read(4)):
            yield stream.read(size)


def send(connection, frame):
    with suppress(OSError):
        connection.sendall(len(frame).to_bytes(4) + frame)


class Relay(BaseRequestHandler):
    """Once armed, it answers one produce request as a broker that is not yet the leader would."""

    def handle(self):
        self.held = None
        with suppress(OSError), socket.create_connection((HOST, self.server.broker_port)) as broker:
            threading.Thread(target=self.answer, args=[broker], daemon=True).start()
            for request in frames(self.request):
                if self.server.armed and int.from_bytes(request[:2]) == PRODUCE:
                    self.server.armed, self.held = False, request
                else:
                    send(broker, request)

    def answer(self, broker):
        for response in frames(broker):
            if held := self.held:
                # The refusal is the next request's answer, with the held one's correlation id and an error code.
                topic_bytes = 16 if int.from_bytes(held[2:4]) >= FIRST_WITH_TOPIC_IDS else response[6]
                at, code = 11 + topic_bytes, KafkaError.NOT_LEADER_FOR_PARTITION.to_bytes(2)
                self.held = None
                send(self.request, held[4:8] + response[4:at] + code + response[at + 2 :])
            send(self.request, response)


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with ThreadingTCPServer((HOST, 0), Relay) as server:
        server.daemon_threads, server.armed = True, False
        server.address = f"{HOST}:{server.server_address[1]}"
        broker = Broker(
            tmp_path_factory.mktemp("kafka"),
            settings={"advertised.listeners": f"PLAINTEXT://{server.address}"},
        )
        server.broker_port = broker.port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with broker:
            yield server
        server.shutdown()


@pytest.mark.parametrize("partition", [0, -1])
@pytest.mark.parametrize("transactional", [False, True])
def test_a_write_that_lost_its_first_request_fails(relay, transactional, partition):
    cluster = Cluster(relay.address, f"lost-{os.urandom(4).hex()}")
    cluster.patience_s = 30
    topics.create_missing(cluster, topics.Layout(1, 1), ["journal"])
    records = Records(
        "journal", [os.urandom(600_000) for _ in range(2)], partition=partition
    )  # a request each

    def write():
        if transactional:
            TransactionalWriter(cluster, "writer", ["journal"]).commit(records)
        else:
            Writer(cluster).send(records)

    relay.armed = True
    with pytest.raises(KafkaException):
        write()
        pytest.fail(
            f"it claimed success, with {len(list(read_all(cluster, 'journal', edge='end')))} of 2 records"
        )
    write()
    stored = [message.value() for message in read_all(cluster, "journal", edge="end")]
    assert stored == (records.values if transactional else [records.values[1], *records.values])
