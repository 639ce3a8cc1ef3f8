"""Workers on systems that allow few open files."""

import os
import resource
import sys

import psutil
import pytest
from outside import action, event, request

from engine import Client
from engine.core.store import KEY_BYTES
from engine.runtime import descriptors
from engine.runtime.rocks import RocksStore
from engine.worker.local import LocalWorker


def limited(broker, folder, limit, prelude="pass"):
    """A worker with 12 journal partitions, started under `ulimit LIMIT`."""
    python = [sys.executable, "-c", f"import engine.cli; {prelude}; engine.cli.main()"]
    command = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *python]
    return LocalWorker(
        broker, f"files-{os.urandom(4).hex()}", folder / "worker", command=command, journal_partitions=12
    )


def last_words(worker):
    try:
        assert worker.start(wait=False).process.wait(100) == 1
    finally:
        worker.kill()
    return worker.log_file.read_text()


def test_a_worker_raises_the_soft_limit_of_macos(engine_broker, tmp_path):
    with (
        limited(engine_broker, tmp_path, "-Sn 256") as worker,
        Client(engine_broker, prefix=worker.settings["prefix"], timeout=60) as client,
    ):
        client.put_actions([action("a"), action("b", "email", min_reach=1)])
        client.record_impressions([event(number) for number in range(200)])
        client.sync()
        assert client.beliefs()["a"].impressions == 200
        assert all(decision.actions for decision in client.decide([request(1), request(1, "email")]))
        held = [child.num_fds() for child in psutil.Process(worker.process.pid).children()]
        assert max(held) < descriptors.Need.of("learn", client.cluster).total <= 1_024


@pytest.mark.parametrize(("allowed", "taken"), [(10_240, 10_240), (61_440, 32_768), (5_000, 4_096)])
def test_an_unlimited_hard_limit_is_not_believed(monkeypatch, allowed, taken):
    limits = [256, resource.RLIM_INFINITY]

    def setrlimit(_, new):
        if new[0] > allowed:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = new

    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", setrlimit)
    descriptors.raise_limit()
    assert limits == [taken, resource.RLIM_INFINITY]


def test_a_hard_limit_that_is_too_low_is_refused_at_the_start(engine_broker, tmp_path):
    [line] = last_words(limited(engine_broker, tmp_path, "-n 256")).splitlines()
    assert "learn can need" in line and "allows a process 256" in line and line.endswith("[open_files]")


def test_running_out_is_not_blamed_on_the_disk_or_the_broker(engine_broker, tmp_path):
    unchecked = "import engine.runtime.descriptors as d; d.check = lambda *_: None"
    worker = limited(engine_broker, tmp_path, "-n 150", unchecked)
    last_words(worker)
    assert worker.events("open_files") and not worker.events("disk") and not worker.events("kafka_setting")


def test_a_store_keeps_to_its_share_of_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(RocksStore, "open_files", 32)
    before, store = psutil.Process().num_fds(), RocksStore(tmp_path / "store")
    keys = [number.to_bytes(KEY_BYTES, "big") for number in range(100)]
    for key in keys:  # files that do not overlap are never merged
        store._db[key] = b"value"
        store._db.flush()
    assert len(list((tmp_path / "store").glob("*.sst"))) > 64
    assert store.get(keys) == [b"value"] * 100
    assert psutil.Process().num_fds() - before <= 32
    store.close()
