"""What any release has stored must open, whole, in this one."""

import shutil
import signal
import sys
import tarfile
from pathlib import Path

import crashing
import pytest
from make_sample import ASKED, CLICKED, PREFIX, SHOWN, import_history
from recount import counts_of

from engine import Client
from engine.broker import Broker
from engine.kafka.formats import FORMAT
from engine.kafka.reader import read_all
from engine.worker.local import LocalWorker

RELEASED = [1]


@pytest.mark.parametrize("killed", [False, True], ids=["calm", "killed"])
@pytest.mark.parametrize("version", RELEASED)
def test_a_stored_sample_opens_with_its_folder_and_without(version, killed, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as sample:
        sample.extractall(tmp_path, filter="data")
    with Broker(tmp_path / "kafka") as broker, Client(broker.address, prefix=PREFIX, timeout=90) as client:
        worker = LocalWorker(broker.address, PREFIX, tmp_path / "worker")
        with pytest.raises(ValueError, match="upgrade them first"):
            client.pause("banner")  # a worker of format 1 would go on offering it
        for step in crashing.UPGRADE_STEPS if killed else ():
            command = [sys.executable, crashing.__file__, step]
            doomed = LocalWorker(broker.address, PREFIX, tmp_path / "worker", command=command).start(
                wait=False
            )
            assert doomed.process.wait(120) == doomed.kill() == -signal.SIGKILL, doomed.log_tail()
        for clicked, offers in ((15, 2), (20, 0)):
            with worker:
                assert killed or bool(worker.events("rebuilding")) == (clicked == 20)
                assert not worker.events("store_damaged")
                # Stored ids: repeats count once, responses find their impressions, and an orphan is adopted.
                client.record_impressions([*SHOWN[:20], SHOWN[25]])
                client.record_responses(CLICKED[:clicked])
                client.sync()
                assert counts_of(client.beliefs())["banner"] == {
                    "impressions": 21,
                    "positives": clicked + 1,
                    "pending": 20 - clicked,
                    "negatives": 0,
                    "late": 0,
                    "early": 0,
                    "orphans": 0,
                }
                assert client.lift()["web"].model.impressions == 21

                import_history(broker.address)
                assert not any(
                    b"poster" in m.value() for m in read_all(client.cluster, "impressions", last=21)
                )
                assert (client.beliefs()["poster"].impressions, client.beliefs()["poster"].positives) == (
                    40,
                    10,
                )

                client.sync()
                assert {
                    row["action"]: (row["impressions"], row["positives"]) for row in client.report(["action"])
                } == {
                    name: (own.impressions, own.positives)
                    for name, own in client.beliefs().items()
                    if own.impressions
                }

                assert all(decision.repeat and decision.actions for decision in client.decide(ASKED))
                again = client.decide(
                    [ASKED[0] | {"request_id": clicked, "customer_id": n} for n in range(8)]
                )
                assert sum(decision.reason == "contact_limit" for decision in again) == 8 - offers
                assert client.budgets()["letter"].used == 8
                client.set_action("banner", {"value": clicked})
                assert client.actions()["banner"].value == clicked
            shutil.rmtree(tmp_path / "worker")
        # A worker of format 1 reads `settings` before each batch, and stops at any other version.
        assert [message.value()[0] for message in read_all(client.cluster, "settings")][:2] == [
            version,
            FORMAT,
        ]
        broker.kill()
