"""Decision: answers inbound requests, and passes outbound ones to their channel's owner.

The decisions, the parcels and the requests' offset commit together, so each request is answered exactly once.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from engine.agents.host import Host, now_ms
from engine.core.decider import Decider
from engine.core.messages import Decision, Request
from engine.core.portions import portions
from engine.core.refusals import Refusal
from engine.core.requests import encode_decisions, read_requests, refusal_decision
from engine.kafka.cluster import Partition
from engine.kafka.formats import Parcel, pack
from engine.kafka.parcels import correlation_of, decision_records, owner_of
from engine.kafka.writer import Records, Transactor
from engine.streaming.agent import Agent, Batch, Record, blocking
from engine.worker import metrics


class Deciding:
    """The decider that a process's agents share, kept up with the catalogue, beliefs and caps."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._decider = Decider(host.mirror.catalogue, np.random.default_rng())

    async def current(self) -> Decider:
        await self._host.catalogue()
        self._decider.update(self._host.mirror.beliefs.changes(), self._host.mirror.reach_caps.changes())
        return self._decider


class DecisionAgent(Agent):
    batch_records = 5_000

    def __init__(self, host: Host, deciding: Deciding, partition: Partition) -> None:
        super().__init__(partition)
        self._host, self._deciding = host, deciding

    async def open(self) -> int:
        name = f"decision-{self.partition.number}"
        self._transactor = await blocking(
            Transactor, self._host.cluster, name, ("decisions", "outbound", "dead-letters")
        )
        return await self._host.committed(self.partition)

    async def handle(self, batch: Batch) -> None:
        decider, records = await self._deciding.current(), batch.records
        values = [record.value or b"" for record in records]
        requests, items, refusals = read_requests(values, [record.timestamp for record in records])
        good = [records[item] for item in items] if refusals else records
        sizes = [len(values[item]) for item in items] if refusals else list(map(len, values))
        start = 0
        for portion in portions(requests, sizes, self._host.mirror.catalogue):
            stop = items[portion.stop] if portion.stop < len(items) else len(records)
            refused = [
                (records[refusal.item], refusal) for refusal in refusals if start <= refusal.item < stop
            ]
            decisions, output = self._answer(decider, requests[portion], good[portion], refused)
            end = records[stop].offset if stop < len(records) else batch.end
            await blocking(self._transactor.commit, *output, consumed=(self._host.role, self.partition, end))
            if decisions:
                count(decisions, "inbound", records[start].timestamp)
            start = stop

    async def lost(self, offsets: range) -> None:
        await self._host.report_lost(self.partition, offsets)

    def _answer(
        self,
        decider: Decider,
        requests: list[Request],
        records: Sequence[Record],
        refused: list[tuple[Record, Refusal]],
    ) -> tuple[list[Decision], list[Records]]:
        output, time_ms = [], now_ms()
        width = len(self._host.topics["outbound"].partitions)
        channels = {str(channel) for channel in {request.channel for request in requests}}
        owners = {channel: owner_of(channel, width) for channel in channels if decider.is_outbound(channel)}
        if owners:
            homes = [owners.get(str(request.channel)) for request in requests]
            for owner in set(owners.values()):
                theirs = [record for record, home in zip(records, homes, strict=True) if home == owner]
                values, arrivals_ms = [r.value or b"" for r in theirs], [r.timestamp for r in theirs]
                output.append(
                    Records(
                        "outbound",
                        [pack(Parcel(values, arrivals_ms, _correlations(theirs)))],
                        partition=owner,
                    )
                )
            requests = [request for request, home in zip(requests, homes, strict=True) if home is None]
            records = [record for record, home in zip(records, homes, strict=True) if home is None]

        decisions, correlations = decider.decide(requests, time_ms), _correlations(records)
        for record, refusal in refused:
            if decision := refusal_decision(record.value or b"", refusal, time_ms):
                decisions.append(decision)
                correlations.append(correlation_of(record.headers))
        output.append(decision_records(decisions, encode_decisions(decisions), correlations))
        output.append(self._host.dead_letters(self.partition, refused))
        return decisions, output


def count(decisions: Sequence[Decision], path: str, oldest_ms: int) -> None:
    metrics.DECISIONS.labels(path).inc(len(decisions))
    metrics.LATENCY.labels(path).observe(max(now_ms() - oldest_ms, 0) / 1000)
    for reason, empty in Counter([decision.reason for decision in decisions if not decision.actions]).items():
        metrics.EMPTY_DECISIONS.labels(reason).inc(empty)


def _correlations(records: Sequence[Record]) -> list[bytes | None]:
    return [correlation_of(record.headers) if record.headers else None for record in records]
