"""Checking a whole file of messages, and only then sending it."""

from collections.abc import Callable

import numpy as np

from engine.client import Client
from engine.clock import now_ms
from engine.core import codec
from engine.core.catalogue import Catalogue
from engine.core.intake import read_events
from engine.core.messages import Action
from engine.core.requests import read_requests
from engine.files.messages import Batch, Messages
from engine.kafka.cluster import explained
from engine.kafka.writer import Records


def checked_actions(messages: Messages, catalogue: Catalogue) -> list[Action]:
    """The file's actions, unchanged: an omitted status must stay omitted until the put."""
    batches = list(messages)
    whole = Batch(
        [v for batch in batches for v in batch.values], [n for batch in batches for n in batch.places]
    )
    if refusals := catalogue.check(whole.values, [now_ms()] * len(whole.values)).refusals:
        raise messages.refused(whole, refusals)
    return codec.decode(Action, whole.values).messages


def check(messages: Messages, catalogue: Catalogue, advance: Callable[[int], object]) -> int:
    """Raise for the first bad request, impression or response; else return how many there are."""
    count, topic = 0, messages.topic
    assert topic != "actions"
    for batch in messages:
        arrivals_ms = np.full(len(batch.values), now_ms())
        if topic == "requests":
            refusals = read_requests(batch.values, arrivals_ms.tolist()).refusals
        else:
            refusals = read_events(topic, batch.values, arrivals_ms, catalogue).refusals
        if refusals:
            raise messages.refused(batch, refusals)
        advance(count := count + len(batch.values))
    return count


def send(messages: Messages, client: Client, advance: Callable[[int], object]) -> None:
    count = 0
    with explained():
        for batch in messages:
            client.writer.send(Records(messages.topic, batch.values))
            advance(count := count + len(batch.values))
