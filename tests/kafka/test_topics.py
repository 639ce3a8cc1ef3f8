"""Topics on brokers that are old, strict, or partly down."""

import gc
import os
import time
from types import SimpleNamespace

import pytest
from clusters import three_brokers
from confluent_kafka import Uuid
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from outside import command, set_topic

from engine import Client
from engine.broker import Broker
from engine.errors import EngineError
from engine.kafka import topics
from engine.kafka.cluster import Cluster
from engine.worker.local import LocalWorker

SMALL = topics.Layout(1, 1)
UNCLEAN, TIME = "unclean.leader.election.enable", "message.timestamp.type"


def new_cluster(address):
    return Cluster(address, f"topics-{os.urandom(4).hex()}")


def change(cluster, topic, name, value):
    set_topic(SimpleNamespace(bootstrap_server=cluster.address, topic=cluster.name), topic, name, value)


def test_a_worker_corrects_what_earlier_releases_did_not_ask_for(engine_broker, tmp_path):
    cluster = new_cluster(engine_broker)
    topics.create_missing(cluster, SMALL)
    assert not list(topics.faults(cluster))
    old = [
        ("commitments", TIME, "CreateTime"),
        ("journal", UNCLEAN, "true"),
        ("outbound", TIME, "CreateTime"),
    ]
    for setting in old:
        change(cluster, *setting)
    with LocalWorker(engine_broker, cluster.prefix, tmp_path / "worker", role="decide") as worker:
        logged = [entry["topic"] for entry in worker.events("topic_corrected")]
    assert logged == [cluster.name(topic) for topic, _, _ in old]
    now = topics.configs(cluster, topics.ALL)
    assert [now[topic][name] for topic, name, _ in old] == ["LogAppendTime", "false", "LogAppendTime"]


def test_refused_advice_is_left_out_and_the_rest_is_kept(engine_broker, monkeypatch):
    monkeypatch.setitem(topics._SHORT_TAIL, "segment.bytes", "1")
    monkeypatch.setitem(topics._TRIMMED, "no.such.setting", "1")
    monkeypatch.setitem(topics._TRIMMED, "segment.ms", "0")
    cluster = new_cluster(engine_broker)
    left_out = topics.create_missing(cluster, SMALL, ["requests", "belief-state", "journal"])
    assert left_out == {
        cluster.name("belief-state"): ["segment.bytes"],
        cluster.name("journal"): ["segment.ms", "no.such.setting"],
    }
    for topic in topics.wanted(cluster, SMALL, ["requests", "belief-state", "journal"]):
        [found] = topics.configs(cluster, [cluster.short(topic.name)]).values()
        assert [name for name in topic.config if found.get(name) != topic.config[name]] == left_out.get(
            topic.name, []
        )

    monkeypatch.setitem(topics._LATEST, "cleanup.policy", "refused")
    with pytest.raises(EngineError, match=r"cleanup\.policy.*\[missing_topic\]"):
        topics.create_missing(cluster, SMALL, ["beliefs"])
    assert not cluster.describe(["beliefs"])


def test_describing_topics_again_and_again_leaves_nothing_in_memory(engine_broker):
    def ids_in_memory():
        gc.collect()
        return sum(type(own) is Uuid for own in gc.get_objects())

    cluster = new_cluster(engine_broker)
    topics.create_missing(cluster, SMALL, ["actions", "settings"])
    first, before = cluster.describe(["actions", "settings"]), ids_in_memory()
    assert all(cluster.describe(["actions", "settings"]) == first for _ in range(200))
    assert first["actions"].id != first["settings"].id and ids_in_memory() <= before


def test_the_advice_is_what_confluent_cloud_allows(engine_broker):
    for topic in topics.wanted(new_cluster(engine_broker), SMALL):
        assert "min.cleanable.dirty.ratio" not in topic.config and topic.config[UNCLEAN] == "false"
        assert int(topic.config.get("segment.bytes", 1 << 30)) >= 52_428_800
        assert int(topic.config.get("segment.ms", 1 << 30)) >= 14_400_000


def test_a_setting_that_the_broker_does_not_report_is_no_fault(engine_broker, monkeypatch):
    cluster = new_cluster(engine_broker)
    topics.create_missing(cluster, SMALL)
    monkeypatch.setitem(topics._LARGE, "setting.of.another.broker", "1")
    assert not list(topics.faults(cluster))


def test_a_locked_broker_that_awaits_two_others_gets_no_weak_topics_and_no_silent_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(topics, "_BROKERS_S", 0)
    settings = {
        "transaction.state.log.replication.factor": 3,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
    }
    with Broker(tmp_path / "kafka", settings=settings) as broker:
        cluster = new_cluster(broker.address)
        with pytest.raises(EngineError, match=r"factor of 3.*only 1 broker.*\[too_few_brokers\]"):
            Client(broker.address, prefix=cluster.prefix)
        assert not cluster.describe(topics.ALL)
        topics.create_missing(cluster, SMALL._replace(replication_factor=1))

        change(cluster, "outbound", TIME, "CreateTime")
        who = ResourceType.TOPIC, cluster.name("outbound"), ResourcePatternType.LITERAL, "User:*", "*"
        rules = [
            AclBinding(*who, AclOperation.ALTER_CONFIGS, AclPermissionType.DENY),
            AclBinding(*who, AclOperation.ALL, AclPermissionType.ALLOW),
        ]
        for future in cluster.admin.create_acls(rules).values():
            future.result()
        on = SimpleNamespace(bootstrap_server=broker.address, prefix=cluster.prefix)
        error = command("worker", "--data-dir", tmp_path, on=on).stderr
        assert "needs LogAppendTime (the broker refused" in error
        assert error.strip().endswith("`engine topics --fix` changes settings [topic_setting]")
        broker.kill()


def test_topics_get_three_replicas_while_one_broker_of_three_is_down(tmp_path, monkeypatch):
    with three_brokers(tmp_path) as brokers:
        brokers[3].stop()
        address, deadline = brokers[1].address, time.monotonic() + 60
        while (cluster := new_cluster(address)).brokers != 2:
            assert time.monotonic() < deadline
        with monkeypatch.context() as patch:
            patch.setattr(topics, "_KAFKAS_OWN", {})  # the controller alone knows
            Client(address, prefix=cluster.prefix).close()
        topics.create_missing(cluster, SMALL)
        assert {topic.replicas for topic in cluster.describe(topics.ALL).values()} == {3}
        assert {found["min.insync.replicas"] for found in topics.configs(cluster, topics.ALL).values()} == {
            "2"
        }

        change(cluster, "journal", "min.insync.replicas", "1")
        while not list(topics.faults(cluster)):
            assert time.monotonic() < deadline + 60
        corrected = []
        topics.upgrade(cluster, corrected.append)
        assert [(fault.topic, fault.fix) for fault in corrected] == [
            ("journal", ("min.insync.replicas", "2"))
        ]
