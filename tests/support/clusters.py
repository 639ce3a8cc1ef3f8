"""Brokers that a test may kill."""

from contextlib import contextmanager

from engine.broker import HOST, Broker, free_port, new_cluster_id


@contextmanager
def three_brokers(folder):
    ports, cluster_id = {node: free_port() for node in (1, 2, 3)}, new_cluster_id()
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@{HOST}:{port}" for node, port in ports.items()),
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "transaction.state.log.min.isr": 2,
    }
    brokers = {
        node: Broker(
            folder / str(node), None, shared | {"node.id": node}, controller_port=port, cluster_id=cluster_id
        )
        for node, port in ports.items()
    }
    try:
        for broker in brokers.values():
            broker.start(wait=False)
        for broker in brokers.values():
            broker.wait_ready()
        yield brokers
    finally:
        for broker in brokers.values():
            broker.kill()
