import re
from pathlib import Path

import yaml
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from engine.broker import HOST, KAFKA_VERSION, Broker, free_port
from engine.config import Config

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]


def test_ports_are_published_on_loopback_only():
    published = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in published} == {HOST}


def test_the_worker_learns_from_the_demos_attributes(monkeypatch):
    for name, value in SERVICES["worker"]["environment"].items():
        monkeypatch.setenv(name, value)
    config = Config.load()
    assert config.shared["predictors"] == "all"
    assert config.bootstrap_server in SERVICES["traffic"]["command"]


def test_the_broker_settings_alone_support_transactions_on_both_listeners(tmp_path):
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    ports = {port: free_port() for port in ("9092", "19092", "19093")}

    def local(value):
        return re.sub(r"[\w.]*:(\d+)", lambda found: f"{HOST}:{ports[found[1]]}", str(value))

    given = SERVICES["kafka"]["environment"] | {"KAFKA_LOG_DIRS": "kafka"}
    settings = {name[6:].lower().replace("_", "."): local(value) for name, value in given.items()}
    broker = Broker(tmp_path, ports["9092"], settings).start()
    try:
        written = {line.split("=")[0] for line in (tmp_path / "server.properties").read_text().splitlines()}
        tuning = {
            "log.cleaner.dedupe.buffer.size",
            "broker.heartbeat.interval.ms",
            "broker.session.timeout.ms",
        }
        assert written - settings.keys() == tuning, "the local broker's defaults must not stand in for any"

        inside = {"bootstrap.servers": local(SERVICES["worker"]["environment"]["ENGINE_BOOTSTRAP_SERVER"])}
        admin = AdminClient(inside | {"log_level": 0})
        admin.create_topics([NewTopic("t", 1)])["t"].result(30)
        consumer = Consumer({"bootstrap.servers": broker.address, "group.id": "g", "log_level": 0})
        producer = Producer(inside | {"transactional.id": "p", "log_level": 0})
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce("t", b"kept")
        producer.send_offsets_to_transaction(
            [TopicPartition("t", 0, 0)], consumer.consumer_group_metadata(), 30
        )
        producer.commit_transaction(30)
        consumer.assign([TopicPartition("t", 0)])
        assert consumer.poll(30).value() == b"kept"
        consumer.close()
    finally:
        broker.kill()
