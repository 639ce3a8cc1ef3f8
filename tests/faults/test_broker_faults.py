"""The broker goes away under load."""

import time
from contextlib import suppress

from clusters import three_brokers
from confluent_kafka import KafkaException
from rig import Rig

from engine.broker import Broker
from engine.kafka import topics
from engine.kafka.cluster import Cluster


def test_a_worker_waits_for_a_restarted_broker_and_can_stop_without_it(tmp_path):
    with Broker(tmp_path / "kafka") as broker, Rig(broker.address, tmp_path) as rig:
        staying, leaving = rig.worker("staying", wait=False), rig.worker("leaving")
        staying.wait_ready()
        rig.start_traffic()
        rig.keeps_working()
        broker.kill()
        rig.wait_for(lambda: staying.events("waiting_for_broker"), "the worker to say that it waits")
        assert leaving.stop() == 0
        broker.start()
        rig.wait_for(lambda: staying.events("broker_back"), "the worker to see the broker")
        rig.keeps_working()
        rig.audit()
        assert staying.running


def test_a_cluster_loses_a_leader(tmp_path):
    with three_brokers(tmp_path / "kafka") as brokers:
        address = ",".join(broker.address for broker in brokers.values())
        with Rig(address, tmp_path) as rig:
            worker, cluster = rig.worker("one"), rig.client.cluster
            assert {
                config["min.insync.replicas"] for config in topics.configs(cluster, topics.ALL).values()
            } == {"2"}
            entries = cluster.admin.list_topics(timeout=30).topics[rig.topic("entries")].partitions[0]
            assert len(entries.replicas) == 3
            rig.start_traffic()
            rig.keeps_working()
            brokers[entries.leader].kill()
            rig.keeps_working()
            rig.audit()
            assert worker.running


def named_controller(cluster):
    with suppress(KafkaException):
        return cluster.admin.list_topics(timeout=1).controller_id


def test_topics_can_be_described_after_the_broker_that_was_named_controller_has_died(tmp_path):
    """Each answer names a random broker as the controller, and a dead one too until its session has ended."""
    with three_brokers(tmp_path) as brokers:
        cluster = Cluster(",".join(broker.address for broker in brokers.values()), "described")
        topics.create_missing(cluster, topics.Layout(), ["actions"])
        brokers[3].kill()
        time.sleep(1)  # for the one refresh that the lost connection sets off
        cluster.patience_s = 40
        for _ in range(200):
            if named_controller(cluster) == 3:
                break
        assert list(cluster.describe(["actions"])) == ["actions"]
