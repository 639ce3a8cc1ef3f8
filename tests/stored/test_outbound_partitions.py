"""Format 1 gave each outbound channel to one of several partitions."""

import json
import os
import shutil
from array import array

import numpy as np
from confluent_kafka.admin import NewPartitions
from outside import action, now_ms

from engine import Client
from engine.core.outbound import records
from engine.core.outbound.records import ChannelState, Generations, Use
from engine.kafka import topics
from engine.kafka.formats import CommittedWrites, OutboundBatch, pack
from engine.kafka.reader import read_all
from engine.kafka.writer import Records
from engine.worker.local import LocalWorker

DAY = 86_400_000


def of_format_1(header):
    return b"\1" + pack(header)[1:]


def test_the_one_owner_takes_over_their_memory_and_their_waiting_requests(engine_broker, tmp_path):
    prefix, time_ms = f"old-{os.urandom(4).hex()}", now_ms()
    with Client(engine_broker, prefix=prefix, timeout=60) as client:
        cluster, names = client.cluster, ("outbound", "commitments")
        topics.create_missing(cluster, topics.Layout(2, 2))
        for grown in cluster.admin.create_partitions(
            [NewPartitions(cluster.name(n), 3) for n in names]
        ).values():
            grown.result()
        while len(cluster.partitions(*names)) < 6:
            pass
        client.put_actions([action("letter", "email", min_reach=1, budget={"max": 7})])

        contacted = Generations(records.format_1_contact_ids(0, ["known"]), [], time_ms, 30 * DAY)
        stored = {
            contacted.keys[0]: array("q", [time_ms - DAY]).tobytes(),
            records.channel_key("email"): records.pack(ChannelState(time_ms, [], contacted.alive_ms)),
            records.use_keys(["letter"])[0]: records.pack(Use(5, time_ms)),
        }
        due = contacted.keys[0], np.array([contacted.forget_ms], "<i8").tobytes()
        committed = CommittedWrites(0, list(stored), list(stored.values()), *due)
        waiting = json.dumps({"request_id": "r", "customer_id": "waiting", "channel": "email"}).encode()
        client.writer.send(
            Records("commitments", [of_format_1(committed)], [b"last"], partition=1),
            Records("outbound", [of_format_1(OutboundBatch([waiting], [time_ms]))], partition=1),
        )

        for run in range(2):
            with LocalWorker(engine_broker, prefix, tmp_path / "worker", total_contact_limit="1/7d"):
                asked = [
                    {"request_id": run, "customer_id": c, "channel": "email"} for c in ("known", f"new{run}")
                ]
                reasons = [decision.reason for decision in client.decide(asked)]
                assert reasons == ["contact_limit", "budget" if run else None]
                while client.budgets()["letter"].used < 7:
                    pass
            shutil.rmtree(tmp_path / "worker")
        assert sum(b'"waiting"' in message.value() for message in read_all(cluster, "decisions")) == 1
        assert client.budgets()["letter"].used == 7
