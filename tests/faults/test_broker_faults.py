"""The broker goes away under load."""

from clusters import three_brokers
from rig import Rig

from engine.broker import Broker
from engine.kafka import topics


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
        with Rig(address, tmp_path, partitions=2, journal_partitions=2) as rig:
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
