"""Decision: answers inbound requests, and passes outbound ones to their owner.

All that it writes commits together with the requests' offsets, so each request is answered exactly once.
"""

from collections.abc import Iterator

from engine.clock import now_ms
from engine.core.counting.offers import Offers
from engine.core.deciding.portions import by_route, picked, portions
from engine.core.messages import CheckedRequest
from engine.core.messages.refusals import Refusal
from engine.core.messages.requests import encode_decisions, read_requests, refusal_decision
from engine.kafka.formats import OutboundBatch
from engine.kafka.routing import decision_records, offer_records, to_owner
from engine.kafka.writer import Records
from engine.runtime import metrics
from engine.runtime.agent import Agent, Batch, Output


class DecisionAgent(Agent):
    transactional_id, outputs = "decide-{}", ("decisions", "offers", "outbound", "dead-letters")

    def handle(self, batch: Batch) -> Iterator[Output]:
        requests, items, refusals = read_requests(batch.values, batch.arrivals_ms.tolist())
        sizes, start = list(map(len, picked(batch.values, items))), 0
        for portion in portions(requests, sizes, self.context.catalogue):
            stop = items[portion.stop] if portion.stop < len(items) else len(batch.values)
            refused = [refusal for refusal in refusals if start <= refusal.item < stop]
            yield self._answer(batch, requests[portion], list(items[portion]), refused, batch.offset_at(stop))
            start = stop

    def skipped(self, offsets: range, cause: Refusal) -> Iterator[Output]:
        yield Output([self.context.unread(self.partition, offsets.start, cause)], offsets.stop)

    def _answer(
        self, batch: Batch, requests: list[CheckedRequest], items: list[int], refused: list[Refusal], end: int
    ) -> Output:
        """`items` are the requests' places in the batch."""
        context, time_ms = self.context, now_ms()
        routes = by_route(requests, context.catalogue.outbound_channels.__contains__)
        inbound = routes.get(False, ())
        records = [_passed_on(batch, picked(items, routes[True]))] if True in routes else []
        decisions = context.decider().decide(picked(requests, inbound), time_ms)
        items = picked(items, inbound)
        for refusal in refused:
            if decision := refusal_decision(batch.values[refusal.item], refusal, time_ms):
                decisions.append(decision)
                items.append(refusal.item)
        correlations = batch.correlations and list(map(batch.correlations.__getitem__, items))
        home = context.partition_for("decisions", self.partition)
        records.append(decision_records(decisions, encode_decisions(decisions), correlations, home))
        offers = Offers(context.catalogue).add(decisions, time_ms)
        records.append(offer_records(offers, context.partition_for("offers", self.partition)))
        if refused:
            records.append(context.dead_letters(self.partition, [(batch.record(r.item), r) for r in refused]))
        oldest_ms = int(batch.arrivals_ms[items[0]]) if items else 0
        return Output(records, end, metrics.decision_counter(decisions, "inbound", oldest_ms))


def _passed_on(batch: Batch, items: list[int]) -> Records:
    correlations = batch.correlations and picked(batch.correlations, items)
    return to_owner(
        OutboundBatch(picked(batch.values, items), batch.arrivals_ms[items].tolist(), correlations)
    )
