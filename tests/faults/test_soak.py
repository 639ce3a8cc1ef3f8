"""Random faults under load. `SOAK_MINUTES=20 ./run test tests/faults/test_soak.py -s` runs it for longer."""

import os
import random
import shutil
import signal
import time

import pytest
from clusters import three_brokers
from rig import Rig

from engine.broker import Broker

MINUTES = float(os.environ.get("SOAK_MINUTES", "0.4"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
BROKERS = int(os.environ.get("SOAK_BROKERS", "1"))
LONG = MINUTES >= 1


@pytest.fixture
def brokers(tmp_path):
    if BROKERS == 3:
        with three_brokers(tmp_path / "kafka") as nodes:
            yield list(nodes.values())
    else:
        with Broker(tmp_path / "kafka") as broker:
            yield [broker]


@pytest.mark.timeout(MINUTES * 90 + 600)
def test_soak(brokers, tmp_path):
    """In a long run, ids expire and the logs are trimmed while the faults go on."""
    chance, address = random.Random(SEED), ",".join(broker.address for broker in brokers)
    settings = {"control_share": 0.1 * (SEED % 2), "total_contact_limit": "2/7d"}
    with Rig(
        address,
        tmp_path,
        window="5s",
        grace="2m",
        rate=500,
        partitions=3,
        journal_partitions=3,
        seed=SEED,
        sales=True,
        **settings,
    ) as rig:
        workers = [rig.worker(name, wait=False) for name in ("a", "b", "c")]
        up = set(workers)
        for worker in workers:
            worker.wait_ready()
        rig.start_traffic()

        def hold(longest_s):
            time.sleep(chance.uniform(0, longest_s))

        def down(worker, how):
            up.discard(worker)
            how()

        def stall(worker):
            worker.signal(signal.SIGSTOP)
            hold(14)
            worker.signal(signal.SIGCONT)

        def restart_broker(how):
            broker = chance.choice(brokers)
            getattr(broker, how)()
            hold(8)
            broker.start()

        faults = {
            "kill": lambda worker: down(worker, worker.kill),
            "stop": lambda worker: down(worker, worker.stop),
            "wipe": lambda worker: (down(worker, worker.kill), shutil.rmtree(worker.data_dir)),
            "stall": stall,
        }
        if LONG:
            faults |= {f"{how} broker": lambda _, how=how: restart_broker(how) for how in ("stop", "kill")}
        started, count = time.monotonic(), 0
        while time.monotonic() < started + MINUTES * 60:
            name, worker = chance.choice(list(faults)), chance.choice([w for w in workers if w in up])
            print(f"{time.monotonic() - started:6.0f} s  {name} {worker.data_dir.name}", flush=True)
            faults[name](worker)
            count += 1
            hold(3)
            assert all(worker.running for worker in up), rig.logs()
            for worker in workers:
                if worker not in up and (not up or chance.random() < 0.6):
                    up.add(worker.start())
            if count % 4 == 0:
                rig.keeps_working()
        rig.audit()
        assert rig.examples > 100
        shown = sum(belief.impressions for belief in rig.client.beliefs().values())
        print(f"{count} faults, {shown:,} impressions, {rig.examples:,} examples: exact")
