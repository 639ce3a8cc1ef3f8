"""A writer that another has replaced says so, whenever it finds out."""

import time
from contextlib import suppress

import pytest
from confluent_kafka import KafkaError, KafkaException

from engine.kafka.writer import Records, TransactionalWriter


def test_being_fenced_in_the_middle_of_a_produce_call_is_reported_as_fencing(live_engine, monkeypatch):
    old = TransactionalWriter(live_engine.cluster, "replaced", ["impressions"])
    produce = old._produce

    def overtaken(*args):
        TransactionalWriter(live_engine.cluster, "replaced")
        with pytest.raises(KafkaException, match="_FATAL"):
            while True:
                produce(*args)
                time.sleep(0.01)
        raise KafkaException(KafkaError(KafkaError._STATE))  # all that librdkafka says in that race

    monkeypatch.setattr(old, "_produce", overtaken)
    with pytest.raises(KafkaException) as raised:
        old.commit(Records("impressions", [b"{}"]))
    assert raised.value.args[0].code() in (KafkaError._FENCED, KafkaError.PRODUCER_FENCED)


def test_being_fenced_while_records_await_their_reports_is_a_kafka_error(live_engine, monkeypatch):
    """An agent tries again after one of those. Any other error ends the worker."""
    old = TransactionalWriter(live_engine.cluster, "replaced", ["impressions"])
    produce = old._produce

    def overtaken(*args):
        TransactionalWriter(live_engine.cluster, "replaced")
        with suppress(KafkaException):
            while True:
                produce(*args)
                time.sleep(0.01)

    monkeypatch.setattr(old, "_produce", overtaken)
    with pytest.raises(KafkaException):
        old.commit(Records("impressions", [b"{}"] * 3))
