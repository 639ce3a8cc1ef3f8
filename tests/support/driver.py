"""Runs the agents without a broker: topics are lists, and an output is committed by appending to them."""

import json
import shutil
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from engine.agents.belief import BeliefAgent
from engine.agents.decision import DecisionAgent
from engine.agents.intake import IntakeAgent, OffersAgent
from engine.agents.journal import Journal
from engine.agents.ledger import LedgerAgent
from engine.agents.maturity import MaturityAgent
from engine.agents.outbound import OutboundAgent
from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.deciding.decider import Decider
from engine.core.messages import codec
from engine.kafka import topics
from engine.kafka.cluster import Partition, Topic
from engine.runtime.batches import Batch, Record
from engine.runtime.context import Context
from engine.runtime.folder import Folder

START = 1_800_000_000_000
INPUTS = ("requests", "outbound", "offers", "impressions", "responses", "journal", "entries", "beliefs")


class Driver:
    """Every topic has one partition."""

    def __init__(self, folder, actions, **settings):
        self.now_ms, self.logs, self.committed = START, defaultdict(list), defaultdict(int)
        self.journal_start = 0
        self.catalogue = Catalogue(Settings.first(settings))
        assert not self.catalogue.put(codec.encode_items("actions", actions), [START] * len(actions))
        decider = Decider(self.catalogue, np.random.default_rng(0))
        known = {name: Topic(name, [Partition(name)]) for name in topics.ALL}
        self.context = Context("test", known, Folder(folder, "test"), self.catalogue, lambda: decider, {})
        self._journal, self._agents, self._positions = Journal(self.context), {}, {}

    def produce(self, topic, messages):
        for message in messages:
            self._append(topic, None, message if isinstance(message, bytes) else json.dumps(message).encode())

    def read(self, topic):
        """Each JSON message with its arrival."""
        return [(json.loads(record.value), record.timestamp) for record in self.logs[topic]]

    def step(self, topic, most=10**9, crash=None):
        """Give a topic's agent a batch. It may crash `before` its output is committed, or just `after`."""
        agent = self._agents.get(topic) or self._open(topic)
        records = self.logs[topic][self._positions[topic] :][:most]
        offsets, times_ms = np.array([record[:2] for record in records], np.int64).reshape(-1, 2).T
        end = self._positions[topic] + len(records)
        for output in agent.handle(
            Batch([r.value for r in records], offsets, times_ms, end, records.__getitem__)
        ):
            if crash != "before":
                self._commit(topic, output)
            if crash:
                return self.stop(topic)
            output.then()
            if output.trim and topic == "journal":
                self.journal_start = output.trim[1]
        self._positions[topic] = end
        if not agent.transactional_id:
            self.committed[topic] = end
        return agent

    def settle(self):
        for topic in INPUTS:
            while self.step(topic).wake_in_s and topic == "entries":
                self._agents[topic].wake_in_s = None

    def stop(self, topic, *, lose_disk=False):
        if agent := self._agents.pop(topic, None):
            agent.close()
        if lose_disk:
            shutil.rmtree(self.context.cache_of(topic))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for topic in INPUTS:
            self.stop(topic)

    def _open(self, topic):
        given = self.context, Partition(topic)
        if topic in ("impressions", "responses", "offers"):
            agent = (OffersAgent if topic == "offers" else IntakeAgent)(*given, self._journal)
        else:
            kinds = {"requests": DecisionAgent, "outbound": OutboundAgent, "journal": LedgerAgent}
            agent = (kinds | {"entries": BeliefAgent, "beliefs": MaturityAgent})[topic](*given)
        self._agents[topic], self._positions[topic] = agent, self.committed[topic]
        if topic == "journal":
            checkpoints = self.logs["checkpoints"]
            self._positions[topic] = agent.resume(
                checkpoints[-1].value if checkpoints else None, self.journal_start
            )
        return agent

    def _commit(self, topic, output):
        for records in output.records:
            for key, value in zip(records.keys or [None] * len(records.values), records.values, strict=True):
                assert len(value) <= topics.RECORD_BYTES
                receipt = self._append(records.topic, key, value)
                if records.receipts is not None:
                    records.receipts.append(receipt)
        if output.consumed is not None:
            self.committed[topic] = output.consumed

    def _append(self, topic, key, value):
        self.logs[topic].append(record := Record(len(self.logs[topic]), self.now_ms, key, value))
        stamp = TIMESTAMP_LOG_APPEND_TIME, record.timestamp
        return SimpleNamespace(offset=lambda: record.offset, timestamp=lambda: stamp)
