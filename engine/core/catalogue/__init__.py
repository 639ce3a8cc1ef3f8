"""The catalogue: the fold of every put, and of every change to the shared settings.

An action's *slot* is its place among the accepted first puts. Stored data names actions by slot, so which
puts are accepted is part of the stored format.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Hashes, Ints, hashes
from engine.core.catalogue import contact_limits
from engine.core.catalogue.actions import AnswerSizes, answer_sizes, normalised
from engine.core.catalogue.changes import changed, read_puts
from engine.core.catalogue.predictors import Predictors, read_predictors
from engine.core.catalogue.settings import Settings, setting_name
from engine.core.messages import Action, ActionChange, CheckedAction, codec, limits
from engine.core.messages.refusals import Refusal, Refused
from engine.core.messages.times import duration_ms, refuse_date_digits

_ACTION_SEED = 3


class Channel(NamedTuple):
    number: int
    direction: str
    slots: list[int]


class Columns(NamedTuple):
    """The catalogue by slot, for batch work."""

    hash: Hashes
    channel: Ints
    window_ms: Ints
    window_since_ms: Ints
    prior_positives: Floats
    prior_negatives: Floats


class CheckedPuts(NamedTuple):
    """Puts by their places in the batch."""

    given: dict[int, Action | ActionChange]
    accepted: dict[int, CheckedAction]
    refusals: list[Refusal]


class Catalogue:
    """Actions by slot, their channels, the settings, and what was in force when."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.actions: list[CheckedAction] = []
        self.slots: dict[str, int] = {}
        self.channels: dict[str, Channel] = {}
        self.outbound_channels: set[str] = set()
        self.settings = settings or Settings()
        self.version = 0
        """Grows with every change, so that anything derived from the catalogue knows when it is stale."""
        self.action_versions: list[int] = []
        self.settings_version = 0
        self.format_1 = False
        """Whether puts are judged as format 1 judged them, so that those that it stored keep their slots."""
        self._sizes: dict[str, AnswerSizes] = {}
        self._windows: list[list[tuple[int, int]]] = []
        self.predictors = read_predictors(self.settings.predictors)
        self.had_predictors = bool(self.predictors)
        self._settings, self._configured = [self.settings], [(0, 0)]
        """All the settings there have been; and since when each, by its place, was in force."""
        self._columns: Columns | None = None

    def check(self, values: Sequence[bytes], arrivals_ms: Sequence[int]) -> CheckedPuts:
        """What `put` would accept, and what it would refuse. Changes nothing."""
        given_by_item, refusals = read_puts(values, respell=not self.format_1)
        accepted: dict[int, CheckedAction] = {}
        latest: dict[str, CheckedAction] = {}
        directions = {name: channel.direction for name, channel in self.channels.items()}
        room = limits.ACTIONS - len(self.actions)
        for item, given in sorted(given_by_item.items()):
            name = str(given.action_id)
            current = latest.get(name) or self.get(name)
            try:
                if isinstance(given, ActionChange):
                    if self.format_1:
                        raise Refused(
                            "conflict", "workers of release 0.1.0 cannot change it: upgrade them first"
                        )
                    given = changed(current, given)
                action = normalised(given, arrivals_ms[item], current.status if current else "active")
                _check_fit(action, current, directions.get(action.channel), room)
                if not self.format_1:
                    _check_since_format_2(given, current, directions)
            except Refused as refused:
                refusals.append(Refused(refused.reason, f"action {name[:300]!r}: {refused}").at(item))
                continue
            room -= current is None
            latest[name], directions[action.channel] = action, action.direction
            accepted[item] = action
        return CheckedPuts(given_by_item, accepted, refusals)

    def put(self, values: Sequence[bytes], arrivals_ms: Sequence[int]) -> list[Refusal]:
        """Apply the puts and changes in order. A refused one changes nothing."""
        checked = self.check(values, arrivals_ms)
        for item, action in checked.accepted.items():
            self._apply(action, arrivals_ms[item])
        return checked.refusals

    def settings_after(self, changes: Mapping[str, object]) -> Settings:
        """The settings with a user's changes, checked against the channels."""
        changes = {setting_name(name): value for name, value in changes.items()}
        if isinstance(text := changes.get("contact_limit"), str):
            contact_limits.check_channels(text, self.outbound_channels)
            changes["contact_limit"] = contact_limits.merged(self.settings.contact_limit, text)
        return self.settings.changed(changes)

    def configure(self, settings: Settings, arrival_ms: int) -> None:
        self._configured.append((arrival_ms, len(self._settings)))
        self._settings.append(settings)
        self.settings, self.predictors = settings, read_predictors(settings.predictors)
        self.had_predictors |= bool(self.predictors)
        self.version += 1
        self.settings_version = self.version

    def rewind(self, now_ms: int) -> None:
        """Move the changes that a wild clock dated in the future to now."""
        for history in (*self._windows, self._configured):
            history[:] = [(min(since_ms, now_ms), value) for since_ms, value in history]
        self._columns = None

    def get(self, action_id: str) -> CheckedAction | None:
        slot = self.slots.get(action_id)
        return None if slot is None else self.actions[slot]

    @property
    def configured_ms(self) -> list[int]:
        """When the shared settings changed."""
        return [arrival_ms for arrival_ms, _ in self._configured[1:]]

    def answer_sizes(self, channel: str) -> AnswerSizes:
        if (known := self.channels.get(channel)) is None:
            return AnswerSizes([], 0)
        if channel not in self._sizes:
            self._sizes[channel] = answer_sizes([self.actions[slot] for slot in known.slots])
        return self._sizes[channel]

    def first_put_ms(self, slot: int) -> int:
        return self._windows[slot][0][0]

    def listed(self, include_retired: bool = False) -> dict[str, CheckedAction]:
        return {a.action_id: a for a in self.actions if include_retired or a.status != "retired"}

    @property
    def columns(self) -> Columns:
        if self._columns is None:
            priors = [action.prior for action in self.actions]
            self._columns = Columns(
                hash=hashes(list(self.slots), _ACTION_SEED),
                channel=np.array([self.channels[a.channel].number for a in self.actions], np.int64),
                window_ms=np.array([history[-1][1] for history in self._windows], np.int64),
                window_since_ms=np.array([h[-1][0] if len(h) > 1 else 0 for h in self._windows], np.int64),
                prior_positives=np.array([prior.positives if prior else 0.0 for prior in priors]),
                prior_negatives=np.array([prior.negatives if prior else 0.0 for prior in priors]),
            )
        return self._columns

    def windows_ms(self, slots: Ints, arrivals_ms: Ints, *, longest: bool = False) -> Ints:
        """Each action's response window at each arrival; or the longest that it had had by then."""
        windows = self.columns.window_ms[slots]
        since = self.columns.window_since_ms[slots]
        for slot in np.unique(slots[since > (0 if longest else arrivals_ms)]).tolist():
            rows = slots == slot
            windows[rows] = _in_force(self._windows[slot], arrivals_ms[rows], longest=longest)
        return windows

    def graces_ms(self, arrivals_ms: Ints) -> Ints:
        return np.array([settings.grace_ms for settings in self._settings])[
            _in_force(self._configured, arrivals_ms)
        ]

    def predictors_at(self, arrivals_ms: Ints) -> list[Predictors]:
        places = _in_force(self._configured, arrivals_ms).tolist()
        by_place = {place: read_predictors(self._settings[place].predictors) for place in set(places)}
        return list(map(by_place.__getitem__, places))

    def _apply(self, action: CheckedAction, arrival_ms: int) -> None:
        self.version += 1
        self._columns = None
        self._sizes.pop(action.channel, None)
        window_ms = duration_ms(action.response_window)
        slot = self.slots.setdefault(action.action_id, len(self.actions))
        if slot == len(self.actions):
            new_channel = Channel(len(self.channels), action.direction, [])
            self.channels.setdefault(action.channel, new_channel).slots.append(slot)
            if action.direction == "outbound":
                self.outbound_channels.add(action.channel)
            self.actions.append(action)
            self.action_versions.append(self.version)
            self._windows.append([(arrival_ms, window_ms)])
            return
        self.actions[slot], self.action_versions[slot] = action, self.version
        if window_ms != self._windows[slot][-1][1]:
            self._windows[slot].append((max(arrival_ms, 1), window_ms))


def _check_fit(
    action: CheckedAction, current: CheckedAction | None, direction: str | None, room: int
) -> None:
    if current and current.channel != action.channel:
        raise Refused(
            "conflict", f"it is on channel {current.channel!r}, and an action never changes channel"
        )
    if direction not in (None, action.direction):
        raise Refused(
            "conflict", f"channel {action.channel!r} is {direction}, and a channel has one direction"
        )
    if current is None and room <= 0:
        raise Refused("too_many_actions", f"the catalogue is full at {limits.ACTIONS:,} actions")


def _check_since_format_2(given: Action, current: CheckedAction | None, channels: Collection[str]) -> None:
    """Only what is new is checked, so that whatever format 1 accepted can still be put again or paused."""
    for field in ("starts_at", "ends_at"):
        if (time := getattr(given, field)) not in (None, getattr(current, field, None)):
            refuse_date_digits(time, field)
    if current is None:
        codec.id_text(given.action_id, "action_id")
    if str(given.channel) not in channels:
        codec.id_text(given.channel, "channel")
        if len(channels) >= limits.CHANNELS:
            raise Refused("too_many_actions", f"it needs a new channel, and the limit is {limits.CHANNELS:,}")


def _in_force(history: list[tuple[int, int]], arrivals_ms: Ints, *, longest: bool = False) -> Ints:
    """The value of the last change at or before each arrival; the first value for anything earlier."""
    if len(history) == 1:
        return np.full(len(arrivals_ms), history[0][1])
    since, values = np.array(history, np.int64).T
    if longest:
        values = np.maximum.accumulate(values)
    found: Ints = values[np.searchsorted(np.maximum.accumulate(since[1:]), arrivals_ms, side="right")]
    return found
