"""What the puts so far have come to, so that nobody need read them again. It is part of the stored format."""

from typing import cast

import msgspec

from engine.core.messages import Action, CheckedAction, Product


class _Action(Action, frozen=True):
    """Format 1 took integer ids that are over the limit as text."""

    action_id: str
    channel: str


class SavedPuts(msgspec.Struct):
    actions: list[_Action]
    """By slot."""
    windows: list[list[tuple[int, int]]]
    """By slot: since when each response window was in force, and its length."""
    products: list[Product]
    puts: int

    def checked_actions(self) -> list[CheckedAction]:
        return [cast(CheckedAction, Action(*msgspec.structs.astuple(action))) for action in self.actions]


read_saved_puts = msgspec.json.Decoder(SavedPuts).decode
