"""Decision: answers inbound requests, and passes outbound ones to their channel's owner.

The decisions, the parcels and the requests' offset commit together, so each request is answered exactly once.
"""

from collections.abc import Sequence
from functools import partial

from engine.agents.deciding import count
from engine.agents.host import Host, now_ms
from engine.agents.shared_commit import SharedCommit
from engine.core.decider import Decider
from engine.core.messages import Decision, Request
from engine.core.portions import portions
from engine.core.refusals import Refusal
from engine.core.requests import encode_decisions, read_requests, refusal_decision
from engine.kafka.cluster import Partition
from engine.kafka.formats import Parcel, pack
from engine.kafka.parcels import correlation_of, decision_records, owner_of
from engine.kafka.writer import Records
from engine.streaming.agent import Agent, Batch, Record


class DecisionAgent(Agent):
    batch_records = 2_000

    def __init__(self, host: Host, shared: SharedCommit, partition: Partition) -> None:
        super().__init__(partition)
        self._host, self._shared = host, shared

    async def open(self) -> int:
        self._term = await self._shared.term()
        return await self._host.committed(self.partition)

    async def handle(self, batch: Batch) -> None:
        records, values = batch.records, batch.values
        requests, items, refusals = read_requests(values, batch.offsets_and_arrivals_ms()[1].tolist())
        good = [records[item] for item in items] if refusals else records
        sizes = [len(values[item]) for item in items] if refusals else list(map(len, values))
        start = 0
        for portion in portions(requests, sizes, self._host.mirror.catalogue):
            stop = items[portion.stop] if portion.stop < len(items) else len(records)
            refused = [
                (records[refusal.item], refusal) for refusal in refusals if start <= refusal.item < stop
            ]
            answer = partial(self._answer, requests[portion], good[portion], refused)
            end = records[stop].offset if stop < len(records) else batch.end
            if decisions := await self._term.commit((self.partition, end, answer)):
                count(decisions, "inbound", records[start].timestamp)
            start = stop

    async def lost(self, offsets: range) -> None:
        await self._host.report_lost(self.partition, offsets)

    def _answer(
        self,
        requests: list[Request],
        records: Sequence[Record],
        refused: list[tuple[Record, Refusal]],
        decider: Decider,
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
        home = self._host.decisions_for(self.partition)
        output.append(decision_records(decisions, encode_decisions(decisions), correlations, home))
        output.append(self._host.dead_letters(self.partition, refused))
        return decisions, output


def _correlations(records: Sequence[Record]) -> list[bytes | None]:
    return [correlation_of(record.headers) if record.headers else None for record in records]
