"""What a dry run supposes: some puts that have not been made, and a time that has not come."""

from copy import deepcopy
from datetime import datetime

from msgspec import Struct

from engine.core.catalogue import Catalogue
from engine.core.messages.refusals import BadItem, Refused
from engine.core.messages.times import DAY_MS, instant_ms
from engine.errors import BadInput

_PUT_BYTES = 4 << 20


class Draft(Struct, array_like=True, frozen=True):
    puts: list[bytes] = []
    at_ms: int = 0

    def applied(self, catalogue: Catalogue, now_ms: int) -> Catalogue:
        """A copy with the puts in it."""
        if sum(map(len, self.puts)) > _PUT_BYTES:
            raise BadInput(
                f"a draft may have {_PUT_BYTES >> 20} MB of actions: leave out those that stay as they are"
            )
        drafted = deepcopy(catalogue) if self.puts else catalogue
        if refusals := drafted.put(self.puts, [now_ms] * len(self.puts)):
            raise BadItem("actions", refusals)
        return drafted


def later_ms(at: datetime | int | None, now_ms: int) -> int:
    """Today's date is taken for now. An earlier one is refused, since the engine keeps no past state."""
    if at is None:
        return now_ms
    if isinstance(at, datetime) and at.tzinfo is None:
        raise BadInput("`at` needs a time zone")
    try:
        at_ms = instant_ms(at, now_ms, "at")
    except Refused as cause:
        raise BadInput(str(cause)) from None
    if at_ms < now_ms - DAY_MS:
        raise BadInput("`at` lies in the past: a dry run can only look ahead")
    return max(at_ms, now_ms)
