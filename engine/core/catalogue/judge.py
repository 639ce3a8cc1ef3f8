"""Which puts a catalogue accepts, given those before them in the same batch."""

from collections.abc import Mapping, Sequence

from engine.core.catalogue.actions import normalised
from engine.core.catalogue.changes import Put, changed
from engine.core.catalogue.products import normalised_product
from engine.core.messages import (
    Action,
    ActionChange,
    CheckedAction,
    CheckedProduct,
    Product,
    ProductChange,
    codec,
    limits,
)
from engine.core.messages.refusals import Refused
from engine.core.messages.times import refuse_date_digits

Entry = CheckedAction | CheckedProduct


class Judge:
    """It changes none of what it is given but `directions`, which has each channel's."""

    def __init__(
        self,
        actions: Sequence[CheckedAction],
        slots: Mapping[str, int],
        products: Mapping[str, CheckedProduct],
        sold: Mapping[str, Sequence[int]],
        directions: dict[str, str],
        format_1: bool,
    ) -> None:
        self._actions, self._slots, self._products = actions, slots, products
        self._sold, self._directions, self._format_1 = sold, directions, format_1
        self._new_actions, self._new_products = dict[str, CheckedAction](), dict[str, CheckedProduct]()
        self._action_room, self._product_room = limits.ACTIONS - len(actions), limits.ACTIONS - len(products)

    def accepted(self, put: Put, arrival_ms: int) -> Entry:
        """The definition after this put, or else `Refused`."""
        return self._action(put, arrival_ms) if isinstance(put, Action | ActionChange) else self._product(put)

    def _action(self, put: Action | ActionChange, arrival_ms: int) -> CheckedAction:
        slot = self._slots.get(name := str(put.action_id))
        current = self._new_actions.get(name) or (None if slot is None else self._actions[slot])
        given = changed(_existing(current), put) if isinstance(put, ActionChange) else put
        action = normalised(given, arrival_ms, current.status if current else "active")
        if current and current.channel != action.channel:
            raise Refused(
                "conflict", f"it is on channel {current.channel!r}, and an action never changes channel"
            )
        if (direction := self._directions.get(action.channel)) not in (None, action.direction):
            raise Refused(
                "conflict", f"channel {action.channel!r} is {direction}, and a channel has one direction"
            )
        if current is None and self._action_room <= 0:
            raise Refused("too_many_actions", f"the catalogue is full at {limits.ACTIONS:,} actions")
        if not self._format_1:
            self._check_since_format_2(given, current)
        self._action_room -= current is None
        self._new_actions[name], self._directions[action.channel] = action, action.direction
        return action

    def _product(self, put: Product | ProductChange) -> CheckedProduct:
        current = self._new_products.get(name := str(put.product_id)) or self._products.get(name)
        without_record = Product(name) if self._sold.get(name) else None
        given = changed(_existing(current or without_record), put) if isinstance(put, ProductChange) else put
        product = normalised_product(given, current.status if current else "active")
        if current is None and self._product_room <= 0:
            raise Refused("too_many_actions", f"the catalogue is full at {limits.ACTIONS:,} products")
        self._product_room -= current is None
        self._new_products[name] = product
        return product

    def _check_since_format_2(self, given: Action, current: CheckedAction | None) -> None:
        """Only what is new is checked, so that whatever format 1 accepted can still be put again or paused."""
        for field in ("starts_at", "ends_at"):
            if (time := getattr(given, field)) not in (None, getattr(current, field, None)):
                refuse_date_digits(time, field)
        if current is None:
            codec.id_text(given.action_id, "action_id")
        if str(given.channel) not in self._directions:
            codec.id_text(given.channel, "channel")
            if len(self._directions) >= limits.CHANNELS:
                raise Refused(
                    "too_many_actions", f"it needs a new channel, and the limit is {limits.CHANNELS:,}"
                )


def _existing[E](current: E | None) -> E:
    if current is None:
        raise Refused("unknown_action", "it has not been put")
    return current
