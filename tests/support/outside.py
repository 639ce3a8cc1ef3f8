"""An outside program's view of the engine: plain confluent-kafka and JSON."""

import json
import subprocess
import sys
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource


def now_ms():
    return time.time_ns() // 1_000_000


def action(name, channel="web", **fields):
    direction = "inbound" if channel.startswith("web") else "outbound"
    return {"action_id": name, "channel": channel, "direction": direction, **fields}


def event(number, action_id="a", **fields):
    return {"request_id": f"r{number}", "customer_id": f"c{number}", "action_id": action_id, **fields}


def request(number, channel="web", **fields):
    return {"request_id": f"r{number}", "customer_id": f"c{number}", "channel": channel, **fields}


def producer(engine, **settings):
    own = {name.replace("_", "."): value for name, value in settings.items()}
    return Producer({"bootstrap.servers": engine.bootstrap_server, "log_level": 0, **own})


def produce(engine, topic, messages, through=None, **options):
    through, errors = through or producer(engine), []
    for message in messages:
        value = json.dumps(message) if isinstance(message, dict) else message
        through.produce(
            engine.topic(topic), value, on_delivery=lambda error, _: errors.append(error), **options
        )
    assert through.flush(60) == 0 and not any(errors), errors


def consume(engine, topic):
    """Every committed record that the topic holds."""
    consumer = Consumer(
        {
            "bootstrap.servers": engine.bootstrap_server,
            "group.id": "outside",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            "log_level": 0,
        }
    )
    name = engine.topic(topic)
    unread = set(consumer.list_topics(name, timeout=30).topics[name].partitions)
    consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in unread])
    messages = []
    while unread:
        for message in consumer.consume(10_000, 0.02):
            if not message.error():
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
    consumer.close()
    return messages


def values(engine, topic):
    return [json.loads(message.value()) for message in consume(engine, topic)]


def at_least(count, engine, topic):
    return engine.wait_for(lambda: len(found := consume(engine, topic)) >= count and found)


def set_topic(engine, topic, name, value):
    admin = AdminClient({"bootstrap.servers": engine.bootstrap_server})
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", engine.topic(topic), incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result()
    while admin.describe_configs([resource])[resource].result()[name].value != value:
        pass


def command(*words, on=None):
    """Run `engine WORDS`, connected to the engine `on`."""
    connection = ["--bootstrap-server", on.bootstrap_server, "--prefix", on.prefix] if on else []
    line = [sys.executable, "-m", "engine", *map(str, words), *connection]
    return subprocess.run(line, capture_output=True, text=True, timeout=200, check=False)
