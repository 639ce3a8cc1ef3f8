"""The caller's side of deciding over Kafka: sending requests, and picking out their decisions."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from engine.clock import Patience, now_ms
from engine.core.catalogue import Catalogue
from engine.core.catalogue.drafts import Draft
from engine.core.deciding.portions import portions
from engine.core.messages import CheckedRequest, Decision
from engine.core.messages.requests import checked_requests
from engine.errors import EngineError
from engine.kafka.cluster import Cluster
from engine.kafka.formats import OutboundBatch, Reply, unpack
from engine.kafka.reader import Reader
from engine.kafka.routing import CORRELATION, correlations_of, to_owner
from engine.kafka.writer import Headers, Records, Writer

_decode = msgspec.json.Decoder(Decision).decode

_IDLE_S = 0.25
_BATCHES_AHEAD = 10


class Exchange:
    """Asks through `requests` and `decisions`, as any outside program would. One call at a time."""

    def __init__(self, cluster: Cluster, writer: Writer) -> None:
        self._cluster, self._writer = cluster, writer
        self._reader = Reader.of(cluster, "decisions", from_start=False)
        self._used_at = time.monotonic()

    def ask(
        self, values: Sequence[bytes], requests: Sequence[CheckedRequest], timeout_s: float
    ) -> list[Decision]:
        if time.monotonic() > self._used_at + _IDLE_S:
            self._skip_ahead()
        call = os.urandom(9).hex().encode()
        headers: list[Headers] = [[(CORRELATION, b"%b%d" % (call, item))] for item in range(len(values))]
        # One key for the whole call keeps it in order, which matters to budgets and repeats.
        self._writer.send(Records("requests", values, [call] * len(values), headers))
        answers: dict[int, Decision] = {}
        patience = Patience(timeout_s)
        while len(answers) < len(values):
            if patience.has_run_out(len(values) - len(answers)):
                first = next(request for item, request in enumerate(requests) if item not in answers)
                raise TimeoutError(
                    f"no decision for {len(values) - len(answers)} of {len(values)} requests, such as "
                    f"{first.request_id!r}, after {timeout_s:g} s: is a worker running for {self._cluster.prefix!r}?"
                )
            messages = self._reader.poll(0.1)
            for message, correlation in zip(messages, correlations_of(messages), strict=False):
                if correlation and correlation.startswith(call):
                    answers[int(correlation[len(call) :])] = _decode(message.value() or b"")
        self._used_at = time.monotonic()
        return [answers[item] for item in range(len(values))]

    def close(self) -> None:
        self._reader.close()

    def _skip_ahead(self) -> None:
        """Pass over other callers' decisions, if that is quicker than reading them."""
        ends = self._cluster.offsets(self._cluster.partitions("decisions"), "stable")
        if ends.keys() != self._reader.partitions or sum(self._reader.behind(ends).values()) > 20_000:
            self._reader.seek(ends)


def stream(
    cluster: Cluster,
    writer: Writer,
    catalogue: Catalogue,
    batches: Iterable[Sequence[bytes]],
    draft: Draft | None,
    timeout_s: float,
) -> Iterator[list[Decision]]:
    """Hand packed requests straight to the outbound owner, and yield each batch's decisions in order.

    With a `draft`, it is a dry run.
    """
    catalogue = draft.applied(catalogue, now_ms()) if draft else catalogue
    run, sent = os.urandom(9).hex(), 0
    waiting: deque[tuple[bytes, int, bool]] = deque()
    replies: dict[bytes | None, list[bytes]] = {}
    decisions: list[Decision] = []

    def receive(reader: Reader, leave: int) -> Iterator[list[Decision]]:
        while len(waiting) > leave:
            key, size, ends_batch = waiting.popleft()
            patience = Patience(timeout_s)
            while len(replies[key]) < size:
                if patience.has_run_out():
                    raise TimeoutError(
                        f"no decisions after {timeout_s:g} s: is a worker running for {cluster.prefix!r}?"
                    )
                for message in reader.poll(0.1):
                    if message.key() in replies:
                        reply = unpack(Reply, message.value() or b"")[0]
                        if reply.error:
                            raise EngineError("dry_run_interrupted", f"{reply.error}; run it again")
                        replies[message.key()] += reply.decisions
            decisions.extend(map(_decode, replies.pop(key)))
            if ends_batch:
                yield decisions.copy()
                decisions.clear()

    with Reader.of(cluster, "replies", from_start=False) as reader:
        for values in batches:
            requests = checked_requests(values, checked_ms := max(now_ms(), draft.at_ms if draft else 0))
            for portion in portions(requests, list(map(len, values)), catalogue):
                part, key = list(values[portion]), f"{run}-{sent}".encode()
                if part:
                    place = (run, sent) if draft else None
                    passed = OutboundBatch(
                        part,
                        [checked_ms] * len(part),
                        reply=key,
                        dry_run=place,
                        draft=None if sent else draft,
                    )
                    writer.send(to_owner(passed))
                    sent += 1
                replies[key := key if part else os.urandom(9)] = []
                waiting.append((key, len(part), portion.stop == len(values)))
                yield from receive(reader, _BATCHES_AHEAD)
        yield from receive(reader, 0)


def is_at_limit(cluster: Cluster, writer: Writer, person: int, channel: str, timeout_s: float) -> bool:
    key, patience = os.urandom(9), Patience(timeout_s)
    with Reader.of(cluster, "replies", from_start=False) as reader:
        writer.send(to_owner(OutboundBatch([], [], reply=key, contact_question=(person, channel))))
        while not patience.has_run_out():
            for message in reader.poll(0.1):
                if message.key() == key:
                    return unpack(Reply, message.value() or b"")[0].at_limit
    raise TimeoutError(
        f"no answer after {timeout_s:g} s: does a worker run `outbound` for {cluster.prefix!r}?"
    )
