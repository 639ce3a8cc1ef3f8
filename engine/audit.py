"""The story of a customer, or of the catalogue, from the topics alone, so that it needs no worker."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from engine.clock import now_ms
from engine.core.catalogue import Revision
from engine.core.catalogue.changes import subject_of
from engine.core.catalogue.differences import Difference, differences
from engine.core.messages import Decision, Impression, Response, Suppression, codec
from engine.core.messages.times import epoch_ms
from engine.core.suppression import KINDS, Scopes
from engine.core.suppression.spells import LAST_MS, people
from engine.kafka.cluster import Cluster, explained
from engine.kafka.reader import read_all
from engine.kafka.view import View

_TYPES: dict[str, type[Struct]] = {
    "decisions": Decision,
    "impressions": Impression,
    "responses": Response,
    "suppressions": Suppression,
}
Cause = Literal["opted out", "took it", "ignored it"]
_CAUSES: tuple[Cause, ...] = ("opted out", "took it", "ignored it")


class Event(Struct):
    time: int
    kind: str
    summary: str
    message: Any


class KeptFrom(Struct):
    action_id: str
    cause: Cause
    until: int | None


class Audit(Struct):
    customer_id: str
    events: list[Event]
    kept_from: list[KeptFrom]


def audit(cluster: Cluster, customer_id: str) -> Audit:
    with explained():
        events = [event for topic in _TYPES for event in _events(cluster, topic, customer_id)]
        with closing(View(cluster, learned=("suppressions", "spells"))) as view:
            view.catch_up()
    return Audit(
        customer_id, sorted(events, key=lambda event: event.time), list(_kept_from(view, customer_id))
    )


def history(
    cluster: Cluster, name: str | None, kind: str | None = None
) -> list[tuple[Revision, list[Difference]]]:
    """The puts that changed anything, oldest first: all, or those of the action or product with this name."""
    revisions: list[Revision] = []
    with explained(), closing(View(cluster, history=revisions)) as view:
        view.catch_up()
    chosen = (
        own
        for own in revisions
        if name in (None, (subject := subject_of(own.new))[1]) and kind in (None, subject[0])
    )
    return [(own, changes) for own in chosen if (changes := list(differences(own.old, own.new, own.new)))]


def _events(cluster: Cluster, topic: str, customer_id: str) -> Iterator[Event]:
    plain = customer_id.encode(errors="replace")
    for record in read_all(cluster, topic):
        # JSON can spell an id in another way only with an escape.
        if plain in (value := record.value() or b"") or b"\\" in value:
            read: codec.Decoded[Any] = codec.decode(_TYPES[topic], [value], len(value))
            for message in read.messages:
                if str(message.customer_id) == customer_id:
                    time_ms = record.timestamp()[1] if message.time is None else epoch_ms(message.time)
                    yield Event(min(time_ms, LAST_MS), topic[:-1], _summary(message), message)


def _summary(message: Decision | Impression | Response | Suppression) -> str:
    if isinstance(message, Decision):
        return "; ".join(_decision_parts(message))
    if isinstance(message, Impression):
        return f"{message.action_id}, request {message.request_id}"
    if isinstance(message, Response):
        value = "" if message.value is None else f", value {message.value:,.2f}"
        return f"{message.outcome or 'positive'} to {message.action_id or message.product_id}{value}"
    scope = f"{message.product_id or 'every product'} on {message.channel or 'every channel'}"
    return f"lifted for {scope}" if message.lifted else f"opted out of {scope}"


def _decision_parts(decision: Decision) -> Iterator[str]:
    offered = ", ".join(offer.action_id for offer in decision.actions) or f"nothing ({decision.reason})"
    yield f"{'repeated' if decision.repeat else 'offered'} {offered} on {decision.channel}"
    if decision.group in ("control", "baseline"):
        yield f"{decision.group} group" + (f", in place of {decision.shadow}" if decision.shadow else "")
    if decision.catalogue_version is not None:
        yield f"catalogue version {decision.catalogue_version}"
    yield from filter(None, [decision.reasons()])


def _kept_from(view: View, customer_id: str) -> Iterator[KeptFrom]:
    actions, time_ms = view.catalogue.actions, now_ms()
    scopes = Scopes(view.catalogue, range(len(actions)))
    for kind, cause in zip(KINDS, _CAUSES, strict=True):
        _, slots, ends_ms = view.suppressions.in_force(kind, scopes, people([customer_id]), time_ms)
        until_ms = np.zeros(len(actions), np.int64)
        np.maximum.at(until_ms, slots, ends_ms)
        for action, end_ms in zip(actions, until_ms.tolist(), strict=True):
            if end_ms > time_ms and action.status != "retired":
                yield KeptFrom(action.action_id, cause, end_ms if end_ms < LAST_MS else None)
