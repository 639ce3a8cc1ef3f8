"""Reading outside any consumer group."""

import os
from itertools import chain

import pytest

from engine.clock import Patience
from engine.kafka import reader as reading
from engine.kafka import topics
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.writer import Records, Writer


@pytest.mark.parametrize("awaited", [True, False])
def test_a_partition_that_stops_coming_is_read_on_without_a_gap_or_a_repeat(
    engine_broker, monkeypatch, awaited
):
    """A decider waits for the catalogue, but only polls for beliefs."""
    monkeypatch.setattr(reading, "_STALL_CHECK_S", 0.3)
    cluster, names = Cluster(engine_broker, f"reader-{os.urandom(4).hex()}"), ["actions", "spells"]
    cluster.patience_s = 30
    topics.create_missing(cluster, topics.Layout(1, 1), names)
    writer, messages = Writer(cluster), []
    with reading.Reader.of(cluster, *names, from_start=True) as reader:
        for turn in range(3):
            writer.send(*(Records(name, [f"{name} {turn}".encode()]) for name in names))
            if awaited:
                messages += chain.from_iterable(reader.until(cluster.offsets(reader.partitions, "stable")))
            patience = Patience(30)
            while not awaited and len(messages) < 2 * (turn + 1) and not patience.has_run_out():
                messages += reader.poll(0.05)
            reader._consumer.pause([cluster.at(Partition("spells"))])
    values = sorted(message.value().decode() for message in messages)
    assert values == [f"{name} {turn}" for name in names for turn in range(3)]
