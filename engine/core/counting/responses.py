"""What a response must say, with a request id and without."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from engine.core.arrays import Ints
from engine.core.catalogue import Catalogue
from engine.core.catalogue.predictors import letters_of
from engine.core.catalogue.products import product_of, scope_of
from engine.core.messages import Response, codec, foreign, limits, spellings
from engine.core.messages.refusals import Refused
from engine.core.messages.times import duration_text

_OTHER_NAMES = ("interactionid", "pxinteractionid", "decisionid", "impressionid", "request", "reqid")


def check_complete(response: Response, value: bytes) -> None:
    loose = response.request_id is None
    absent = [
        field
        for field in (("customer_id", "time") if loose else ("customer_id", "action_id", "outcome"))
        if getattr(response, field) is None
    ]
    if absent and (wrapper := foreign.wrapper_of(codec.unframed(value))):
        raise Refused("invalid", wrapper)
    if loose and (near := near_request_id(tuple(spellings.fields_of(codec.unframed(value))))):
        raise Refused(
            "invalid", f"there is no `request_id`, but {near[:40]!r} looks like one: rename or remove it"
        )
    if absent:
        hint = ": a response needs that, or else a `request_id`" if absent[0] == "time" else ""
        raise Refused("invalid", f"Object missing required field `{absent[0]}`{hint}")


def target_of(response: Response, catalogue: Catalogue) -> tuple[str, int]:
    """An action to file a response without a request id under, and its product's scope if it names no action."""
    name = None if response.product_id is None else str(response.product_id)
    if response.action_id is not None:
        if (action := catalogue.get(str(response.action_id))) is None:
            raise Refused("unknown_action", f"action {str(response.action_id)!r} has not been put")
        if name not in (None, product_of(action)):
            raise Refused(
                "conflict", f"action {action.action_id!r} is of product {product_of(action)!r}, not {name!r}"
            )
        slots, scope = [catalogue.slots[action.action_id]], 0
    elif name is None:
        raise Refused("invalid", "a response needs an `action_id` or, without a `request_id`, a `product_id`")
    elif not (slots := catalogue.sold.get(name, [])):
        raise Refused("unknown_action", f"no action of product {name!r} has been put")
    else:
        scope = scope_of(name)
    slot = next((slot for slot in slots if catalogue.columns.followed[slot]), None)
    if slot is None:
        inbound = catalogue.actions[slots[0]].action_id
        raise Refused(
            "invalid",
            f"it has no `request_id`, and the inbound action {inbound!r} needs `attribution` set for that",
        )
    return catalogue.actions[slot].action_id, scope


def too_old(
    slots: Sequence[int], times_ms: Ints, arrivals_ms: Ints, catalogue: Catalogue
) -> dict[int, Refused]:
    """The responses without a request id of which an earlier copy may have been forgotten, by their places."""
    put_ms = np.array(list(map(catalogue.first_put_ms, slots)), np.int64)
    ends_ms = catalogue.attribution_ends_ms(np.maximum(times_ms, put_ms - limits.AHEAD_MS))
    grace = duration_text(catalogue.settings.attribution_grace_ms)
    cause = Refused(
        "bad_time",
        f"without a `request_id` it is too old to be told from a repeat: `attribution_grace` ({grace}) is how late "
        "it may come, and raising that helps only later responses",
    )
    return dict.fromkeys(np.flatnonzero(arrivals_ms > ends_ms).tolist(), cause)


@lru_cache(maxsize=32)
def near_request_id(names: tuple[str, ...]) -> str | None:
    """The first name that may be meant as the request id. Taking that for absent would credit the wrong impression."""
    for name in names:
        letters = letters_of(name[: limits.ID_LENGTH])
        alike = "request" in letters and letters.endswith("id")
        if letters != "requestid" and (
            alike or letters in _OTHER_NAMES or SequenceMatcher(None, letters, "requestid").ratio() > 0.8
        ):
            return name
    return None
