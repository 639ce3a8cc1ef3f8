"""Real workers under load, killed, stalled and given bad disks, then audited."""

import random
import shutil
import signal

import psutil
import pytest
from crashing import STEPS
from msgspec.structs import replace
from outside import command, consume, produce, set_topic
from rig import Rig

from engine.kafka.cluster import Partition
from engine.kafka.direct import members
from engine.kafka.formats import EntriesHeader, pack, unpack


@pytest.fixture
def rig(engine_broker, tmp_path, request):
    with Rig(engine_broker, tmp_path, **getattr(request, "param", {})) as rig:
        rig.start_traffic()
        yield rig


@pytest.mark.parametrize("steps", [list(STEPS)[:5], list(STEPS)[5:]], ids=["learning", "deciding"])
def test_kill_at_each_step_of_a_commit(rig, steps):
    for step in steps:
        worker = rig.worker("one", crash_at=step, wait=False)
        rig.wait_for(lambda worker=worker: not worker.running, step)
        assert worker.kill() == -signal.SIGKILL, worker.log_tail()
    rig.worker("one")
    rig.audit()


@pytest.mark.parametrize("rig", [{"partitions": 3, "journal_partitions": 3}], indirect=True, ids=["one each"])
def test_workers_join_stall_die_and_leave(rig):
    first = rig.worker("first")
    rig.keeps_working()
    second, third = rig.worker("second", wait=False), rig.worker("third")
    second.wait_ready()
    rig.keeps_working()

    first.signal(signal.SIGSTOP)
    rig.wait_for(
        lambda: members(rig.client.cluster, ["learn"])["learn"] == 2, "the stalled worker's session to end"
    )
    rig.keeps_working()
    first.signal(signal.SIGCONT)
    rig.wait_for(
        lambda: members(rig.client.cluster, ["learn"])["learn"] == 3, "the stalled worker to come back"
    )
    rig.keeps_working()

    assert second.stop() == 0
    rig.keeps_working()
    third.kill()
    rig.audit()
    assert first.running


def test_empty_stale_damaged_and_foreign_disks(rig, engine_broker, tmp_path):
    def restart(change):
        assert worker.stop() == 0
        change()
        worker.start()
        rig.keeps_working()

    def replace_with(other):
        shutil.rmtree(disk)
        shutil.copytree(other, disk)

    def scramble(pattern):
        chance = random.Random(0)
        for file in disk.rglob(pattern):
            data = bytearray(file.read_bytes())
            for _ in range(20 if data else 0):
                data[chance.randrange(len(data) // 2 + 1)] ^= 0xFF
            file.write_bytes(data)

    with Rig(engine_broker, tmp_path / "other", seed=1) as other:
        other.start_traffic()
        foreign = other.worker("one", wait=False)
        worker, disk = rig.worker("one"), tmp_path / "one" / rig.prefix
        other.keeps_working()
        foreign.stop()
    restart(lambda: shutil.copytree(disk, tmp_path / "stale"))
    restart(lambda: shutil.rmtree(disk))
    assert worker.events("rebuilding")
    restart(lambda: replace_with(tmp_path / "stale"))
    assert worker.events("rebuilding")
    restart(lambda: scramble("*.sst"))
    rig.wait_for(lambda: worker.events("store_damaged"), "the damage to be found")
    restart(lambda: scramble("MANIFEST-*"))
    assert worker.events("store_damaged")
    restart(lambda: replace_with(foreign.data_dir / other.prefix))
    assert worker.events("foreign_store_removed")
    rig.audit()


def test_a_second_worker_on_one_folder_is_refused_and_a_full_disk_loses_nothing(rig):
    worker = rig.worker("one")
    second = command("worker", "--data-dir", worker.data_dir, on=rig)
    assert second.returncode == 1 and "another worker is using" in second.stderr
    rig.keeps_working()

    # Writes past this size fail as they do on a full disk, and setting it needs no privilege.
    room = worker.log_file.stat().st_size + 2_000
    for process in psutil.Process(worker.process.pid).children():
        process.rlimit(psutil.RLIMIT_FSIZE, (room, room))
    rig.wait_for(lambda: not worker.running, "the worker to stop")
    assert worker.kill() == 1 and worker.events("disk"), worker.log_tail()
    worker.start()
    rig.audit()


def test_the_beta_state_comes_back_from_the_rocksdb_table(rig):
    worker, cluster = rig.worker("one", policy="thompson"), rig.client.cluster
    rig.keeps_working()
    rig.audit()
    before = rig.client.beliefs()
    assert worker.stop() == 0

    # With no entries and no changelog left to read, only the table on disk still knows the counts.
    position = max(int(message.key()[:20]) for message in consume(rig, "belief-state") if message.value())
    cluster.trim(Partition("entries"), position)
    set_topic(rig, "belief-state", "cleanup.policy", "delete")
    cluster.trim(Partition("belief-state"), -1)
    set_topic(rig, "belief-state", "cleanup.policy", "compact")
    assert not consume(rig, "belief-state")
    published = len(consume(rig, "beliefs"))

    worker.start()
    rig.wait_for(
        lambda: len(consume(rig, "beliefs")) >= published + len(before), "the beliefs to be published again"
    )
    for name, belief in rig.client.beliefs().items():
        # The top of the interval moves with time alone, as pending impressions grow older.
        assert belief.high == pytest.approx(before[name].high, rel=0.05)
        assert replace(belief, high=before[name].high) == before[name]
    rig.start_traffic()
    rig.keeps_working()
    rig.audit()


@pytest.mark.parametrize("fault", ["repeated", "lost"])
def test_a_torn_transaction_stops_the_worker_instead_of_miscounting(rig, fault):
    worker = rig.worker("one")
    rig.keeps_working()
    rig.audit()
    header, body = unpack(EntriesHeader, consume(rig, "entries")[-1].value())
    if fault == "lost":
        header.start = header.end = header.end + 10**6
    produce(rig, "entries", [pack(header, body)])
    rig.wait_for(lambda: not worker.running, "the worker to stop")
    assert worker.kill() == 1 and worker.events("state_lost"), worker.log_tail()
