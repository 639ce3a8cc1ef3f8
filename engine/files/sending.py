"""Checking a whole file of messages, and only then sending it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from engine.client import Client
from engine.clock import now_ms
from engine.core.catalogue import Catalogue
from engine.core.catalogue.differences import Difference, differences
from engine.core.counting.intake import read_events
from engine.core.messages import Action, ActionChange
from engine.core.messages.requests import read_requests
from engine.files.messages import Chunk, Messages
from engine.kafka.cluster import explained
from engine.kafka.writer import Records


class Puts(Struct):
    """A checked file of actions, and what putting them would do."""

    actions: list[Action | ActionChange]
    differences: list[Difference]
    count: int
    new: int


def planned_puts(messages: Messages, catalogue: Catalogue) -> Puts:
    batches = list(messages)
    whole = Chunk(
        [v for batch in batches for v in batch.values], [n for batch in batches for n in batch.places]
    )
    checked = catalogue.check(whole.values, [now_ms()] * len(whole.values))
    if checked.refusals:
        raise messages.refused(whole, checked.refusals)
    actions, found, latest = [], list[Difference](), dict[str, Action]()
    for item, new in checked.accepted.items():
        name, action = new.action_id, checked.given[item]
        # A second row for an action replaces the first, so it is compared with that.
        if old := latest.get(name) or catalogue.get(name):
            found += differences(old, action if isinstance(action, Action) else new, new)
            if isinstance(action, Action) and new.status == old.status:
                action = replace(action, status=None)  # so that it cannot undo a pause that comes in between
        actions.append(action)
        latest[name] = new
    return Puts(actions, found, len(latest), len(latest.keys() - catalogue.slots.keys()))


def check(messages: Messages, catalogue: Catalogue, advance: Callable[[int], object]) -> int:
    """Raise for the first bad request, impression or response; else return how many there are."""
    count, topic = 0, messages.topic
    assert topic != "actions"
    for batch in messages:
        if topic == "requests":
            refusals = read_requests(batch.values, [now_ms()] * len(batch.values)).refusals
        else:
            refusals = read_events(topic, batch.values, now_ms(), catalogue).refusals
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
