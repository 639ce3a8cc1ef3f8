"""The records of `suppressions`, checked and turned into spells."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from engine.core.arrays import Rows
from engine.core.catalogue import Catalogue
from engine.core.catalogue.products import scope_of
from engine.core.messages import Id, Suppression, codec
from engine.core.messages.refusals import Refusal, Refused
from engine.core.messages.times import event_time_ms, instant_ms, refuse_date_digits
from engine.core.suppression.spells import LAST_MS, OPTED_OUT, SPELL, people


def read_opt_outs(values: Sequence[bytes], arrivals_ms: Sequence[int]) -> tuple[Rows, list[Refusal]]:
    messages, items, refusals = codec.decode(Suppression, values)
    customers, fields = [], []
    for item, message in zip(items, messages, strict=True):
        try:
            customer = codec.id_text(message.customer_id, "customer_id")
            times = _times(message, arrivals_ms[item])
        except Refused as cause:
            refusals.append(cause.at(item))
            continue
        customers.append(customer)
        fields.append((0, opt_out_scope(message.product_id, message.channel), *times, OPTED_OUT))
    spells = np.array(fields, SPELL)
    spells["person"] = people(customers)
    return spells, sorted(refusals)


def unknown_names(values: Sequence[bytes], catalogue: Catalogue) -> set[str]:
    """The products and channels that these opt-outs name, and the catalogue does not."""
    named = {(own.product_id, own.channel) for own in codec.decode(Suppression, values).messages}
    known = (
        {*map(loosely, catalogue.sold), *map(loosely, catalogue.slots)},
        set(map(loosely, catalogue.channels)),
    )
    pairs = (pair for names in named for pair in zip(names, known, strict=True))
    return {str(name) for name, own in pairs if name is not None and loosely(name) not in own}


@lru_cache(maxsize=4_096)
def opt_out_scope(product_id: Id | None, channel: Id | None) -> int:
    return scope_of(*("" if name is None else loosely(name) for name in (product_id, channel)))


def loosely(name: Id) -> str:
    """An opt-out from `Email ` is one from `email`: a slip must not let an offer through."""
    return str(name).strip().casefold()


def _times(message: Suppression, arrival_ms: int) -> tuple[int, int]:
    time_ms = arrival_ms if message.time is None else event_time_ms(message.time, arrival_ms)
    if message.until is None:
        return time_ms, 0 if message.lifted else LAST_MS
    if message.lifted:
        raise Refused("invalid", "`until` does not go with `lifted`, which ends the opt-out at once")
    refuse_date_digits(message.until, "until")
    return time_ms, min(instant_ms(message.until, arrival_ms, "until", far=True), LAST_MS)
