"""Writes `format-N.tar.xz`: a Kafka log and a worker's folder as this release leaves them.

Run it once for each new format version, and never again for that version.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from engine import Client
from engine.broker import Broker
from engine.kafka.formats import FORMAT
from engine.worker.local import LocalWorker

PREFIX = "sample"
LONG = "1800d"  # so that nothing in the sample expires while it is in use
SHOWN = [{"request_id": "r", "customer_id": n, "action_id": "banner", "group": "model"} for n in range(30)]
CLICKED = [{**seen, "outcome": "positive"} for seen in SHOWN]
ASKED = [{"request_id": "week-1", "customer_id": n, "channel": "email"} for n in range(6)]
HISTORY = "customer_id,action_id,outcome,time\n" + "".join(
    f"{n},poster,{int(n % 4 == 0)},2026-06-01T10:{n:02}:00Z\n" for n in range(40)
)


def import_history(address):
    line = [sys.executable, "-m", "engine", "import", "history", "-", "--bootstrap-server", address]
    subprocess.run([*line, "--prefix", PREFIX], input=HISTORY, text=True, check=True)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = {
            "partitions": 1,
            "journal_partitions": 2,
            "repeat_memory": LONG,
            "contact_limit": f"1/{LONG}",
        }
        with Broker(folder / "kafka", settings={"log.index.size.max.bytes": 1024}) as broker:
            worker = LocalWorker(broker.address, PREFIX, folder / "worker", **settings)
            for part in (slice(0, 5), slice(5, 10)):  # a restart saves the table, with entries after it
                with worker, Client(broker.address, prefix=PREFIX) as client:
                    client.put_actions(
                        [
                            {
                                "action_id": "banner",
                                "channel": "web",
                                "direction": "inbound",
                                "response_window": LONG,
                            },
                            {"action_id": "letter", "channel": "email", "direction": "outbound"}
                            | {"min_reach": 1, "budget": {"max": 10}},
                            {"action_id": "poster", "channel": "street", "direction": "inbound"},
                        ]
                    )
                    client.record_impressions(SHOWN[:20])
                    client.record_responses([*CLICKED[part], CLICKED[25]])
                    client.decide(ASKED)
                    import_history(broker.address)
                    client.sync()

        def portable(member):
            name = Path(member.name).name
            if name.startswith(("LOG", "OPTIONS")) or name in (
                "metrics",
                "lock",
                "log-start-offset-checkpoint.tmp",
            ):
                return None
            return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

        with tarfile.open(Path(__file__).with_name(f"format-{FORMAT}.tar.xz"), "x:xz") as sample:
            sample.add(folder / "kafka" / "kafka", "kafka/kafka", filter=portable)
            sample.add(folder / "worker", "worker", filter=portable)


if __name__ == "__main__":
    main()
