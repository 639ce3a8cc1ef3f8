"""The contract as an outside program meets it: plain Kafka clients, and JSON."""

import asyncio
import json
import os
import subprocess
from collections import Counter

import jgo
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.util import calc_crc32c
from confluent_kafka.admin import NewPartitions
from outside import action, at_least, command, consume, event, now_ms, produce, producer, request, values
from recount import counts_of

from engine.broker import KAFKA_VERSION
from engine.testing.live import LiveEngine


@pytest.fixture(scope="module")
def engine(engine_broker, tmp_path_factory):
    with LiveEngine(engine_broker, tmp_path_factory.mktemp("engine"), policy="thompson") as live:
        yield live


def latest(engine, topic, name):
    found = [
        json.loads(message.value()) for message in consume(engine, topic) if message.key() == name.encode()
    ]
    return found[-1] if found else {}


def decisions_for(engine, request_id, count):
    def found():
        own = [json.loads(m.value()) for m in consume(engine, "decisions") if m.key() == request_id.encode()]
        return len(own) >= count and own

    return engine.wait_for(found)


def test_the_loop_from_action_to_reach_cap(engine):
    produce(engine, "actions", [action("loop", "email", min_reach=1, response_window="2s")])
    produce(
        engine, "requests", [request(1, "email") | {"request_id": "loop"}], headers={"correlation": "abc"}
    )
    [decision] = decisions_for(engine, "loop", 1)
    assert decision.keys() == {
        "request_id",
        "customer_id",
        "channel",
        "time",
        "group",
        "catalogue_version",
        "repeat",
        "actions",
    }
    assert decision["actions"][0].keys() == {
        "action_id",
        "propensity",
        "sampled_propensity",
        "priority",
        "probability",
    }
    assert [m.headers() for m in consume(engine, "decisions") if m.key() == b"loop"] == [
        [("correlation", b"abc")]
    ]

    shown = now_ms()
    produce(
        engine, "responses", [event(1, "loop", outcome="positive", time=shown)], key="any key", partition=1
    )
    produce(engine, "impressions", [event(1, "loop", time=shown), event(2, "loop")], partition=0)
    belief = engine.wait_for(lambda: (found := latest(engine, "beliefs", "loop")).get("negatives") and found)
    assert [belief[name] for name in ("impressions", "positives", "pending", "alpha", "beta")] == [
        2,
        1,
        0,
        2,
        2,
    ]
    engine.sync()
    assert latest(engine, "reach-caps", "loop") == {
        "action_id": "loop",
        "positives": 1,
        "reach": 1,
        "mature": False,
    }


def test_every_codec_the_registry_frame_and_aborted_input(engine):
    engine.put_actions([action("codecs", "web-codecs")])
    for number, codec in enumerate(("none", "gzip", "snappy", "lz4", "zstd")):
        events = [event(number * 1_000 + n, "codecs") for n in range(200)]
        produce(engine, "impressions", events, producer(engine, compression_type=codec, linger_ms=50))
    produce(engine, "impressions", [b"\0\0\0\0\1" + json.dumps(event(-1, "codecs")).encode()])

    transactional = producer(engine, transactional_id=engine.topic("outside"))
    transactional.init_transactions(30)
    for number, end in enumerate([transactional.abort_transaction, transactional.commit_transaction] * 2):
        transactional.begin_transaction()
        produce(engine, "actions", [action(f"codecs-{number}", "web-codecs")], transactional, partition=0)
        produce(
            engine, "responses", [event(number, "codecs", outcome="positive")], transactional, partition=0
        )
        produce(
            engine,
            "requests",
            [request(number, "web-codecs") | {"request_id": "txn"}],
            transactional,
            partition=0,
        )
        end(30)

    assert [decision["customer_id"] for decision in decisions_for(engine, "txn", 2)] == ["c1", "c3"]
    engine.sync()
    counts = counts_of(engine.beliefs())["codecs"]
    assert (counts["impressions"], counts["positives"]) == (1_001, 2)
    assert [name for name in engine.actions() if name.startswith("codecs-")] == ["codecs-1", "codecs-3"]


def test_a_header_that_is_not_text_stops_nothing(engine):
    async def send(topic, messages):
        """No Python client writes such a name, so the batch is changed after it is built."""
        async with AIOKafkaProducer(bootstrap_servers=engine.bootstrap_server) as raw:
            batch = raw.create_batch()
            for message, name in zip(messages, ["correlation", "spoilt", "correlation"], strict=True):
                batch.append(
                    key=None, value=json.dumps(message).encode(), timestamp=None, headers=[(name, b"x")]
                )
            built = bytearray(batch._build().replace(b"spoilt", b"\xff" * 6))
            built[17:21] = calc_crc32c(bytes(built[21:])).to_bytes(4)
            batch._build = lambda: bytes(built)
            await (await raw.send_batch(batch, engine.topic(topic), partition=0))

    engine.put_actions([action("headers", "web-headers")])
    asyncio.run(send("impressions", [event(number, "headers") for number in range(3)]))
    asyncio.run(send("requests", [request(n, "web-headers") | {"request_id": "headers"} for n in range(3)]))
    engine.sync()
    assert engine.beliefs()["headers"].impressions == 3
    assert len(decisions_for(engine, "headers", 3)) == 3
    headers = [message.headers() for message in consume(engine, "decisions") if message.key() == b"headers"]
    assert headers == [[("correlation", b"x")], None, [("correlation", b"x")]]


def test_a_put_is_in_force_for_the_very_next_request(engine):
    fast = producer(engine, linger_ms=0)
    for number in range(20):
        produce(engine, "actions", [action(f"next-{number}", "web-next")], fast)
        asked = request(number, "web-next", candidates=[f"next-{number}"]) | {"request_id": "next"}
        produce(engine, "requests", [asked], fast)
        produce(engine, "impressions", [event(number, f"next-{number}")], fast)
    assert all(decision["actions"] for decision in decisions_for(engine, "next", 20))
    engine.sync()
    assert [engine.beliefs()[f"next-{number}"].impressions for number in range(20)] == [1] * 20


def test_partitions_added_to_the_inputs_are_read(engine):
    engine.put_actions([action("wider", "web-wider")])
    added = [NewPartitions(engine.topic(topic), 3) for topic in ("impressions", "requests")]
    for future in engine.cluster.admin.create_partitions(added).values():
        future.result()
    engine.wait_for(lambda: len(engine.cluster.partitions("impressions", "requests")) == 6)
    produce(engine, "impressions", [event(1, "wider")], partition=2)
    produce(engine, "requests", [request(1, "web-wider") | {"request_id": "wider"}], partition=2)
    assert len(decisions_for(engine, "wider", 1)) == 1
    engine.sync()
    assert engine.beliefs()["wider"].impressions == 1


def test_kafkas_own_console_tools_complete_the_loop(engine):
    jars = jgo.build(f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}").all_jars

    def tool(name, topic, *options, lines=()):
        java = ["java", "-XX:TieredStopAtLevel=1", "-cp", os.pathsep.join(map(str, jars))]
        where = ["--bootstrap-server", engine.bootstrap_server, "--topic", engine.topic(topic)]
        text = "".join(json.dumps(line) + "\n" for line in lines)
        line = [*java, f"org.apache.kafka.tools.{name}", *where, *options]
        return subprocess.run(line, input=text, capture_output=True, text=True, check=True).stdout

    def read(topic):
        options = ["--from-beginning", "--isolation-level", "read_committed"]
        printed = tool(
            "consumer.ConsoleConsumer", topic, *options, "--max-messages", str(len(consume(engine, topic)))
        )
        return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]

    tool("ConsoleProducer", "actions", lines=[action("java", "web-java")])
    tool("ConsoleProducer", "requests", lines=[request(1, "web-java") | {"request_id": "java"}])
    decisions_for(engine, "java", 1)
    [decision] = [found for found in read("decisions") if found["request_id"] == "java"]
    shown = event(1, decision["actions"][0]["action_id"])
    tool("ConsoleProducer", "impressions", lines=[shown])
    tool("ConsoleProducer", "responses", lines=[shown | {"outcome": "positive"}])
    engine.sync()
    belief = [found for found in read("beliefs") if found["action_id"] == "java"][-1]
    assert (belief["impressions"], belief["positives"]) == (1, 1)


def test_bad_messages_become_dead_letters_and_can_be_sent_again(live_engine):
    engine = live_engine
    produce(engine, "actions", [b"not json", action("a"), action("a", "email")])
    huge = producer(engine, compression_type="gzip", message_max_bytes=20_000_000)
    produce(engine, "impressions", [event(0, padding=" " * 9_000_000)], huge)
    produce(
        engine, "impressions", [event(1), None, b"\xff", event(2, "later"), event(3)], key="k", partition=0
    )
    produce(
        engine,
        "requests",
        [request(1, limit=0), b"{}", request(2), b'{"request_id":"r3","x":' + b"[" * 9_999],
    )

    letters = at_least(9, engine, "dead-letters")
    causes = Counter(
        (dict(m.headers())["topic"].split(b".")[1], dict(m.headers())["reason"]) for m in letters
    )
    assert {(topic.decode(), reason.decode()): count for (topic, reason), count in causes.items()} == {
        ("actions", "not_json"): 1,
        ("actions", "conflict"): 1,
        ("impressions", "too_large"): 1,
        ("impressions", "not_json"): 2,
        ("impressions", "unknown_action"): 1,
        ("requests", "invalid"): 3,
    }
    [unknown] = [m for m in letters if dict(m.headers())["reason"] == b"unknown_action"]
    assert (unknown.key(), json.loads(unknown.value())) == (b"k", event(2, "later"))
    assert {"detail", "partition", "offset"} <= dict(unknown.headers()).keys()
    at_least(2, engine, "decisions")
    assert {d["request_id"]: d.get("reason") for d in values(engine, "decisions")} == {
        "r1": "invalid",
        "r2": None,
    }

    assert "'later' has not been put" in command("dead-letters", on=engine).stdout
    engine.put_actions([action("later")])
    resent = command("dead-letters", "--topic", "impressions", "--resend", "--json", on=engine)
    assert json.loads(resent.stdout) == {"sent": 1, "still refused": 3, "not events": 0}
    engine.sync()
    assert {name: belief.impressions for name, belief in engine.beliefs().items()} == {"a": 2, "later": 1}
    again = [
        json.loads(m.value()) for m in consume(engine, "impressions") if b'"later"' in (m.value() or b"")
    ]
    assert {message.get("time") for message in again} == {None, int(dict(unknown.headers())["arrival_ms"])}
