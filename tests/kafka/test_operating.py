"""What an operator does: settings, topics, status, and the errors on the way."""

import json
import os
import sys
from types import SimpleNamespace

import psutil
import pytest
from outside import action, command, event, produce, request, set_topic
from tenacity import Retrying, stop_after_delay, wait_fixed

from engine import Client
from engine.broker import HOST, free_port
from engine.config import Config
from engine.core.catalogue import Catalogue
from engine.errors import EngineError
from engine.kafka.formats import FORMAT, SettingsChange, pack
from engine.status import _slow_maturity, status
from engine.worker.local import LocalWorker


@pytest.fixture
def fresh(engine_broker):
    prefix = f"fresh-{os.urandom(4).hex()}"
    return SimpleNamespace(
        bootstrap_server=engine_broker, prefix=prefix, topic=lambda name: f"{prefix}.{name}"
    )


def one_line_error(result):
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path, monkeypatch):
    file = tmp_path / "engine.toml"
    file.write_text(
        'prefix = "file"\nhttp_port = 1\npolicy = "random"\n[kafka]\nsasl.username = "u"\n"client.id" = "f"'
    )
    monkeypatch.setenv("ENGINE_PREFIX", "variable")
    monkeypatch.setenv("ENGINE_HTTP_PORT", "2")
    monkeypatch.setenv("ENGINE_KAFKA__SASL_PASSWORD", "1234")
    monkeypatch.setenv("ENGINE_KAFKA__CLIENT_ID", "v")
    config = Config.load(file, prefix="flag", http_port=None, kafka={"sasl.username": "flag"})
    assert (config.prefix, config.http_port, config.shared) == ("flag", 2, {"policy": "random"})
    assert config.kafka == {"sasl.username": "flag", "sasl.password": "1234", "client.id": "v"}
    assert "1234" not in repr(config)
    file.write_text('prefx = "typo"')
    with pytest.raises(ValueError, match="prefx"):
        Config.load(file)


def test_an_unreachable_broker_is_a_clear_error(tmp_path):
    address = f"{HOST}:{free_port()}"
    assert address in one_line_error(command("worker", "--bootstrap-server", address, "--data-dir", tmp_path))
    with pytest.raises(TimeoutError, match="no Kafka broker answers"):
        Client(address)


def test_without_a_worker_waits_say_what_is_missing(fresh):
    assert "does not exist" in one_line_error(command("status", on=fresh))
    with Client(fresh.bootstrap_server, prefix=fresh.prefix, timeout=0.5) as client:
        client.put_actions([action("a")])
        client.record_impressions([event(1)])
        with pytest.raises(TimeoutError, match=r"1 offsets of impressions.*worker"):
            client.sync()
        with pytest.raises(TimeoutError, match=r"'r1'.*worker"):
            client.decide([request(1)])
    result = command("status", on=fresh)
    assert result.returncode == 1 and "no worker runs learn, decide, outbound" in result.stdout


def test_topics_are_printed_checked_and_fixed(fresh, tmp_path):
    missing = command("topics", on=fresh)
    assert missing.returncode == 1 and f"--topic {fresh.topic('actions')} --partitions=1" in missing.stdout
    assert command("topics", "--fix", "--partitions=1", "--journal-partitions=1", on=fresh).returncode == 0
    set_topic(fresh, "responses", "message.timestamp.type", "CreateTime")
    refusal = one_line_error(command("worker", "--data-dir", tmp_path, on=fresh))
    assert (
        f"{fresh.topic('responses')} has message.timestamp.type=CreateTime, and needs LogAppendTime"
        in refusal
    )
    assert json.loads(command("topics", "--fix", "--json", on=fresh).stdout)["problems"] == []


def test_a_newer_format_is_refused(fresh, tmp_path):
    (tmp_path / "newer" / fresh.prefix).mkdir(parents=True)
    (tmp_path / "newer" / fresh.prefix / "format").write_text(str(FORMAT + 1))
    assert "newer_format" in one_line_error(command("worker", "--data-dir", tmp_path / "newer", on=fresh))
    with Client(fresh.bootstrap_server, prefix=fresh.prefix) as client:
        produce(fresh, "settings", [bytes([FORMAT + 1]) + pack(SettingsChange({}))[1:]])
        with pytest.raises(EngineError, match=f"has format {FORMAT + 1}"):
            client.settings()


@pytest.mark.parametrize("engine_settings", [{"policy": "thompson"}])
def test_shared_settings_status_and_tail(live_engine, tmp_path):
    engine = live_engine
    assert "policy=random" in command("configure", "policy=Random", on=engine).stdout
    refusal = one_line_error(command("worker", "--policy=adaptive", "--data-dir", tmp_path, on=engine))
    assert "`engine configure policy=adaptive`" in refusal
    with LocalWorker(
        engine.bootstrap_server, engine.prefix, tmp_path / "second", policy="thompson", role="decide"
    ):
        assert engine.settings().policy == "random"

    engine.put_actions([action("a", response_window="1s")])
    engine.record_impressions([event(number) for number in range(100)])
    engine.record_responses([event(number, outcome="negative") for number in range(10)])
    engine.sync()
    result = command("status", on=engine)
    assert (
        result.returncode == 0
        and result.stdout.startswith("All is well.")
        and "impressions 100" in result.stdout
    )
    engine.record_impressions([event(number) for number in range(100, 400)])
    [warning] = engine.wait_for(lambda: status(engine).warnings)
    assert warning.code == "responses_stopped"

    engine.decide([request(1), request(2)])
    printed = command("tail", "decisions", "--from-start", "-n", "2", on=engine).stdout
    assert {json.loads(line)["request_id"] for line in printed.splitlines()} == {"r1", "r2"}


@pytest.mark.parametrize(("positives", "warned"), [(0, True), (1, True), (40, False), (200, False)])
def test_status_warns_of_an_action_that_will_take_months_to_mature(positives, warned):
    catalogue, start = Catalogue(), 1_800_000_000_000
    catalogue.put([json.dumps(action("a", "email")).encode()], [start])
    beliefs = {"a": SimpleNamespace(impressions=5_000, peak_positives=positives)}
    assert bool(list(_slow_maturity(catalogue, beliefs, start + 14 * 86_400_000))) == warned


@pytest.mark.parametrize(
    ("role", "hang"),
    [
        ("decide", "agents.decision.DecisionAgent.handle = lambda *_: threading.Event().wait()"),
        ("outbound", "agents.outbound.OutboundAgent.open = lambda *_: asyncio.Event().wait()"),
    ],
)
def test_a_stuck_worker_exits(fresh, tmp_path, role, hang):
    stuck = (
        "import asyncio, threading, engine.cli, engine.agents as agents, engine.worker.role\n"
        "engine.worker.health.STUCK_S = 5\n"
        f"{hang}\n"
        "engine.cli.main()"
    )
    settings = {
        "command": [sys.executable, "-c", stuck],
        "role": role,
        "partitions": 1,
        "journal_partitions": 1,
    }
    worker = LocalWorker(fresh.bootstrap_server, fresh.prefix, tmp_path / "worker", **settings).start(
        wait=False
    )
    try:
        Client(fresh.bootstrap_server, prefix=fresh.prefix).close()  # which makes the topics
        produce(fresh, "requests", [request(1)])
        assert worker.process.wait(100) == 1 and worker.events("stuck")
    finally:
        worker.kill()


def worker_with_one_fault(fresh, folder, method):
    """A worker in which this method fails once, when it is called for the fifth time."""
    faulty = (
        "import itertools, aiokafka, engine.cli, aiokafka.consumer as library\n"
        f"real, calls = library.{method}, itertools.count(1)\n"
        "async def faulty(*args, **options):\n"
        "    if next(calls) == 5:\n"
        "        raise aiokafka.errors.KafkaError('a surprise')\n"
        "    return await real(*args, **options)\n"
        f"library.{method} = faulty\n"
        "engine.cli.main()"
    )
    settings = {"command": [sys.executable, "-c", faulty], "partitions": 1, "journal_partitions": 1}
    return LocalWorker(
        fresh.bootstrap_server, fresh.prefix, folder / "worker", role=["decide", "outbound"], **settings
    )


def test_an_unusual_answer_from_the_group_coordinator_leads_to_joining_again(fresh, tmp_path):
    with (
        worker_with_one_fault(fresh, tmp_path, "group_coordinator.GroupCoordinator._do_heartbeat") as worker,
        Client(fresh.bootstrap_server, prefix=fresh.prefix, timeout=60) as client,
    ):
        client.put_actions([action("a", "email", min_reach=1)])
        for attempt in Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.1), reraise=True):
            with attempt:
                assert worker.events("group_retry")
        assert client.decide([request(1, "email")])[0].actions and worker.running


def test_a_failure_inside_faust_ends_the_worker_with_its_cause(fresh, tmp_path):
    worker = worker_with_one_fault(fresh, tmp_path, "fetcher.Fetcher.fetched_records").start(wait=False)
    try:
        assert worker.process.wait(60) == 1 and "a surprise" in worker.log_tail()
    finally:
        worker.kill()


def test_a_commit_that_never_returns_is_given_up_and_done_again(fresh, tmp_path):
    hanging = (
        "import threading, engine.cli, engine.kafka.writer as writer\n"
        "real, calls = writer.TransactionalWriter._commit, []\n"
        "def commit(*args, **options):\n"
        "    calls.append(None)\n"
        "    real(*args, **options) if len(calls) > 1 else threading.Event().wait()\n"
        "writer.TransactionalWriter._commit = commit\n"
        "engine.cli.main()"
    )
    settings = {"command": [sys.executable, "-c", hanging], "role": "decide", "partitions": 1}
    with (
        LocalWorker(fresh.bootstrap_server, fresh.prefix, tmp_path / "worker", **settings) as worker,
        Client(fresh.bootstrap_server, prefix=fresh.prefix, timeout=80) as client,
    ):
        assert [decision.request_id for decision in client.decide([request(1)])] == ["r1"]
        assert worker.running and worker.events("partition_retry")


def test_a_failed_wait_shows_lag_and_dead_letters(live_engine):
    produce(live_engine, "impressions", [event(1, "never-put")])
    live_engine.wait_for(live_engine.dead_letters)
    live_engine.sync()
    children = psutil.Process(live_engine.worker.process.pid).children()
    live_engine.worker.process.kill()
    live_engine.wait_for(
        lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children)
    )
    produce(live_engine, "responses", [event(1)])
    with pytest.raises(TimeoutError, match=r"(?s)'responses': 1.*never-put.*not running"):
        live_engine.sync(timeout=0.2)
