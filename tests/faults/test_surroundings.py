"""Wrong clocks, careless producers and operators, and brokers that differ."""

import json
import struct
import sys
import threading
from types import SimpleNamespace

import pytest
from aiokafka.record import MemoryRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from faust.types import TP
from outside import action, at_least, command, event, produce, producer, request

from engine import Client
from engine.broker import Broker
from engine.core.evaluation.lift import Cohort, Lift
from engine.core.messages import limits
from engine.kafka import reports, topics
from engine.kafka.formats import Report
from engine.kafka.writer import TransactionalWriter
from engine.runtime.faust.transport import _WholeFetch
from engine.status import status
from engine.testing.live import LiveEngine
from engine.worker.local import LocalWorker

YEAR_S = 365 * 86_400
FAST_CLOCK = """
import pathlib, time, engine.cli
real, ahead = time.time_ns, pathlib.Path({!r})
time.time_ns = lambda: real() + int(ahead.read_text() or 0) * 10**9
engine.cli.main()
"""


def test_a_worker_whose_clock_is_a_year_fast_freezes_and_forgets_nothing(engine_broker, tmp_path):
    (ahead := tmp_path / "ahead").write_text("0")
    with LiveEngine(engine_broker, tmp_path, role=["decide", "outbound"]) as engine:
        engine.worker.stop()
        engine.worker = LocalWorker(
            **engine.worker.settings, command=[sys.executable, "-c", FAST_CLOCK.format(str(ahead))]
        ).start()
        engine.put_actions([action("weekly", "email", min_reach=1), action("often", "sms", min_reach=1)])
        engine.configure(contact_limit="1/7d,sms:1/1s")

        def ask(run, channel="email"):
            [decision] = engine.decide([request(1, channel) | {"request_id": run}])
            return decision.reason, decision.repeat

        assert ask("first") == (None, False)
        for seconds in (YEAR_S, 0):
            ahead.write_text(str(seconds))
            assert [ask("first"), ask(f"second-{seconds}")] == [(None, True), ("contact_limit", False)]
            runs = (f"{seconds}-{n}" for n in range(10**6))
            engine.wait_for(lambda runs=runs: ask(next(runs), "sms") == (None, False))


def test_a_pause_behind_an_open_transaction_does_not_claim_success(live_engine):
    live_engine.put_actions([action("a")])
    careless = producer(live_engine, transactional_id=live_engine.topic("careless"))
    careless.init_transactions(30)
    careless.begin_transaction()
    produce(live_engine, "actions", [action("b", "web-b")], careless)
    with Client(live_engine.bootstrap_server, prefix=live_engine.prefix) as client:
        client.actions()
        client.timeout = 1
        with pytest.raises(TimeoutError, match=r"NOT in force.*transaction open"):
            client.pause("a")
    ending = threading.Timer(0.5, careless.abort_transaction, [30])
    ending.start()
    live_engine.pause("a")
    assert live_engine.decide([request(1)])[0].reason == "no_actions"
    ending.join()


def made_anew(engine, topic):
    engine.cluster.admin.delete_topics([engine.topic(topic)])[engine.topic(topic)].result()
    engine.wait_for(lambda: not engine.cluster.describe([topic]))
    topics.create_missing(engine.cluster, topics.Layout(2, 2), [topic])


def stopped_for_a_topic(worker):
    return worker.process.wait(60) == 1 and (
        worker.events("topic_replaced") or worker.events("missing_topic")
    )


def test_inputs_that_are_made_anew_stop_the_worker_and_are_read_from_their_starts(live_engine):
    engine = live_engine
    engine.put_actions([action("a")])
    produce(engine, "requests", [request(n) for n in range(200)], partition=0)
    produce(engine, "impressions", [event(n) for n in range(200)], partition=0)
    at_least(200, engine, "decisions")
    engine.sync()
    for topic, message in (("impressions", event), ("requests", request)):
        made_anew(engine, topic)
        produce(engine, topic, [message(n) for n in range(200, 1_200)], partition=0)
        assert stopped_for_a_topic(engine.worker), engine.worker.log_tail()
        engine.worker.kill()
        engine.worker.start()
    decided = sorted(json.loads(m.value())["request_id"] for m in at_least(1_200, engine, "decisions"))
    assert decided == sorted(f"r{n}" for n in range(1_200))
    engine.sync()
    assert engine.beliefs()["a"].impressions == 1_200

    made_anew(engine, "actions")
    assert stopped_for_a_topic(engine.worker), engine.worker.log_tail()
    assert "state_lost" in command("worker", "--data-dir", engine.worker.data_dir, on=engine).stderr


def test_a_batch_that_unpacks_beyond_the_limit_is_named_and_passed_over(live_engine):
    engine = live_engine

    def flood(topic, codec, megabytes, after):
        sizes = {
            "batch_size": 10**9,
            "message_max_bytes": 10**9,
            "linger_ms": 60_000,
            "message_timeout_ms": 120_000,
        }
        through = producer(engine, compression_type=codec, **sizes)
        through.list_topics(engine.topic(topic))
        produce(engine, topic, [b" " * 10**6] * megabytes, through, partition=0)
        produce(engine, topic, [after], partition=0)

    flood("actions", "zstd", 200, action("a"))
    for number, codec in enumerate(("gzip", "lz4", "zstd")):
        flood("impressions", codec, limits.BATCH_BYTES // 10**6 + 1, event(number))
    flood("requests", "zstd", 200, request(1))
    engine.sync()
    assert engine.beliefs()["a"].impressions == 3
    assert json.loads(at_least(1, engine, "decisions")[0].value())["actions"]
    letters = engine.wait_for(lambda: len(found := engine.dead_letters()) >= 5 and found)
    assert sorted(
        (letter.topic.rpartition(".")[2], letter.detail.partition(" are one batch")[0]) for letter in letters
    ) == [
        ("actions", "offsets 0 to 199"),
        ("impressions", "offsets 0 to 64"),
        ("impressions", "offsets 132 to 196"),
        ("impressions", "offsets 66 to 130"),
        ("requests", "offsets 0 to 199"),
    ]
    assert {letter.reason for letter in letters} == {"too_large"}


def test_status_flags_a_feed_of_orphans(live_engine):
    live_engine.put_actions([action("a")])
    live_engine.record_impressions([event(n) for n in range(8)])
    live_engine.record_responses([event(n, outcome="positive") for n in range(100)])
    live_engine.sync()
    [warning] = status(live_engine).warnings
    assert warning.code == "many_orphans" and "92% of the latest 100" in warning.detail


def test_the_lifts_of_any_number_of_channels_are_published(engine_broker):
    names = [f"{n:0256}" for n in range(33_000)]
    lifts = {
        name: Lift(name, "unclear", "." * 150, Cohort(n, 1), Cohort(n, 0), 0) for n, name in enumerate(names)
    }
    with Client(engine_broker, prefix="many-channels") as client:
        TransactionalWriter(client.cluster, "belief").commit(reports.records(Report(1, 2, {}, {}), lifts))
        assert client.lift() == lifts and client.progress().watermark_ms == 2


def test_a_sync_waits_for_as_long_as_the_backlog_moves(engine_broker):
    with Client(engine_broker, prefix="slow-backlog") as client:
        client.put_actions([action("a")])
        outside = SimpleNamespace(bootstrap_server=engine_broker, topic=client.cluster.name)
        produce(outside, "impressions", [event(n) for n in range(40)], partition=0)
        belief, done = TransactionalWriter(client.cluster, "belief", ["progress"]), threading.Event()

        def count_slowly():
            for position in range(41):
                report = Report(1, 1, {"actions": {0: 1}, "impressions": {0: position}}, {})
                belief.commit(reports.records(report, {}))
                done.wait(0.15)

        counting = threading.Thread(target=count_slowly)
        counting.start()
        try:
            client.sync(timeout=4)
            assert client.progress().positions["impressions"] == {0: 40}
        finally:
            done.set()
            counting.join()


def test_a_control_batch_is_never_data_even_if_it_is_not_transactional():
    """Redpanda opens each transaction with one."""

    def batch(offset, attributes):
        builder = DefaultRecordBatchBuilder(2, 0, 0, 7, 0, 0, 1_000)
        builder.append(0, 1, b"key", b"value", [])
        built = bytearray(builder.build())
        built[:8], built[21:23] = struct.pack(">q", offset), struct.pack(">h", attributes)
        built[17:21] = calc_crc32c(bytes(built[21:])).to_bytes(4)
        return bytes(built)

    transactional, control = 0x10, 0x20
    log = b"".join(map(batch, range(6), [control, transactional, transactional | control] * 2, strict=False))
    for aborted_from in (0, 1):
        [fetch] = _WholeFetch(TP("topic", 0), MemoryRecords(log), [(7, aborted_from)], 0, None, None, True, 1)
        assert ([kept.base_offset for kept in fetch.batches], fetch.end) == ([4], 6)


@pytest.mark.parametrize("version", ["4.3.2", "4.4.0"])
def test_a_broker_that_tears_transactions_is_refused(version, tmp_path):
    with Broker(tmp_path / "kafka", version=version) as broker:
        refused = command("worker", "--bootstrap-server", broker.address, "--data-dir", tmp_path / "worker")
        assert refused.returncode == 1 and f"Kafka {version[:3]}," in refused.stderr
        assert "[unsafe_broker]" in refused.stderr
        if version == "4.3.2":
            with LocalWorker(
                broker.address, "e", tmp_path / "worker", role="decide", broker_patched=True
            ) as worker:
                assert worker.running
        broker.kill()
