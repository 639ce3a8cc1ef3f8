"""Checking a whole file of messages, and only then sending it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from engine.client import Client
from engine.clock import now_ms
from engine.core.catalogue import Catalogue
from engine.core.catalogue.changes import Put, subject_of
from engine.core.catalogue.differences import Difference, differences
from engine.core.catalogue.judge import Entry
from engine.core.counting.intake import read_events
from engine.core.messages import Action, Product
from engine.core.messages.requests import read_requests
from engine.core.suppression.opt_outs import read_opt_outs, unknown_names
from engine.files.messages import Chunk, Messages
from engine.files.table import some
from engine.kafka.cluster import explained
from engine.kafka.writer import Records


class Puts(Struct):
    """A checked file of actions and products, and what putting them would do."""

    actions: list[Put]
    differences: list[Difference]
    count: int
    new: int
    products: int
    """Among `count`."""


def planned_puts(messages: Messages, catalogue: Catalogue) -> Puts:
    batches = list(messages)
    whole = Chunk(
        [v for batch in batches for v in batch.values], [n for batch in batches for n in batch.places]
    )
    checked = catalogue.check(whole.values, [now_ms()] * len(whole.values))
    if checked.refusals:
        raise messages.refused(whole, checked.refusals)
    puts, found, latest, added = [], list[Difference](), dict[tuple[str, str], Entry](), 0
    for item, new in checked.accepted.items():
        put = checked.given[item]
        # A second row for an action or a product replaces the first, so it is compared with that.
        if old := latest.get(subject_of(new)) or catalogue.current(new):
            found += differences(old, put if isinstance(put, Action | Product) else new, new)
            if isinstance(put, Action | Product) and new.status == old.status:
                put = replace(put, status=None)  # so that it cannot undo a pause that comes in between
        puts.append(put)
        latest[subject_of(new)], added = new, added + (old is None)
    return Puts(puts, found, len(latest), added, sum(kind == "product" for kind, _ in latest))


def check(messages: Messages, catalogue: Catalogue, advance: Callable[[int], object]) -> int:
    """Raise for the first bad message; else return how many there are."""
    count, topic, unknown = 0, messages.topic, set[str]()
    assert topic != "actions"
    for batch in messages:
        if topic == "requests":
            refusals = read_requests(batch.values, [now_ms()] * len(batch.values)).refusals
        elif topic == "suppressions":
            refusals = read_opt_outs(batch.values, [now_ms()] * len(batch.values))[1]
            unknown |= unknown_names(batch.values, catalogue)
        else:
            refusals = read_events(topic, batch.values, now_ms(), catalogue).refusals
        if refusals:
            raise messages.refused(batch, refusals)
        advance(count := count + len(batch.values))
    if unknown:
        messages.notify(f"Not in the catalogue, so their opt-outs stop nothing yet: {some(sorted(unknown))}.")
    return count


def send(messages: Messages, client: Client, advance: Callable[[int], object]) -> None:
    count = 0
    with explained():
        for batch in messages:
            if messages.topic == "suppressions":
                client.send_opt_outs(batch.values)
            else:
                client.writer.send(Records(messages.topic, batch.values))
            advance(count := count + len(batch.values))
