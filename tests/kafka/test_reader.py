"""Reading outside any consumer group."""

import os

from engine.kafka import reader as reading
from engine.kafka import topics
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.writer import Records, Writer


def test_a_partition_that_stops_coming_is_read_on_without_a_gap_or_a_repeat(engine_broker, monkeypatch):
    monkeypatch.setattr(reading, "_STALLED_S", 1)
    cluster, names = Cluster(engine_broker, f"reader-{os.urandom(4).hex()}"), ["actions", "spells"]
    cluster.patience_s = 30
    topics.create_missing(cluster, topics.Layout(1, 1), names)
    writer, values = Writer(cluster), []
    with reading.Reader.of(cluster, *names, from_start=True) as reader:
        for turn in range(3):
            writer.send(*(Records(name, [f"{name} {turn}".encode()]) for name in names))
            ends = cluster.offsets(reader.partitions, "stable")
            values += [message.value().decode() for batch in reader.until(ends) for message in batch]
            reader._consumer.pause([cluster.at(Partition("spells"))])
    assert sorted(values) == [f"{name} {turn}" for name in names for turn in range(3)]
