"""The catalogue: the fold of every put, and of every change to the shared settings.

An action's *slot* is its place among the accepted first puts. Stored data names actions by slot, so which
puts are accepted is part of the stored format.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from engine.core.arrays import NEVER, Floats, Hashes, Ints, Mask, hashes
from engine.core.catalogue import contact_limits
from engine.core.catalogue.actions import AnswerSizes, answer_sizes
from engine.core.catalogue.changes import Put, read_puts, subject_of
from engine.core.catalogue.judge import Entry, Judge
from engine.core.catalogue.predictors import Predictors, read_predictors
from engine.core.catalogue.products import product_of, scope_of, under
from engine.core.catalogue.saved import SavedPuts, read_saved_puts
from engine.core.catalogue.settings import Settings, setting_name
from engine.core.messages import Action, CheckedAction, CheckedProduct, Suppress, codec
from engine.core.messages.refusals import Refusal, Refused
from engine.core.messages.times import duration_ms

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
    outbound: Mask
    followed: Mask
    """Whether each customer's events are kept together, for attribution and suppression."""
    product: Ints
    """Its scope."""
    ignored: Ints
    """The count, `within` and `pause` of its own `after_ignored`, and of its product's; zeros where there is none."""


class Revision(NamedTuple):
    version: int
    time_ms: int
    old: Entry | None
    new: Entry


class CheckedPuts(NamedTuple):
    """Puts by their places in the batch."""

    given: dict[int, Put]
    accepted: dict[int, Entry]
    refusals: list[Refusal]


class Catalogue:
    """Actions by slot, their channels, the settings, and what was in force when."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.actions: list[CheckedAction] = []
        self.slots: dict[str, int] = {}
        self.products: dict[str, CheckedProduct] = {}
        self.sold = defaultdict[str, list[int]](list)
        """The slots of each product, with or without a record."""
        self.channels: dict[str, Channel] = {}
        self.outbound_channels: set[str] = set()
        self.settings = settings or Settings()
        self.version = 0
        """Grows with every change, so that anything derived from the catalogue knows when it is stale."""
        self.action_versions: list[int] = []
        self.settings_version = self.products_version = 0
        self.puts = 0
        """How many puts and changes have been accepted: a decision's `catalogue_version`. All processes agree on it."""
        self.history: list[Revision] | None = None
        """If it is a list, each of them is added to it."""
        self.format_1 = False
        """Whether puts are judged as format 1 judged them, so that those that it stored keep their slots."""
        self._sizes: dict[str, AnswerSizes] = {}
        self._windows: list[list[tuple[int, int]]] = []
        self.predictors = read_predictors(self.settings.predictors)
        self.had_predictors = bool(self.predictors)
        self._settings, self._configured = [self.settings], [(0, 0)]
        """All the settings there have been; and since when each, by its place, was in force."""
        self.periods, self._period_starts = [self.settings.shares], [(0, 0)]
        """The groups' shares in each stretch of time in which they stood still; and since when each was in force."""
        self._columns: Columns | None = None

    def check(self, values: Sequence[bytes], arrivals_ms: Sequence[int]) -> CheckedPuts:
        """What `put` would accept, and what it would refuse. Changes nothing."""
        given, refusals = read_puts(values, format_1=self.format_1)
        directions = {name: channel.direction for name, channel in self.channels.items()}
        judge, accepted = (
            Judge(self.actions, self.slots, self.products, self.sold, directions, self.format_1),
            {},
        )
        for item, put in sorted(given.items()):
            try:
                accepted[item] = judge.accepted(put, arrivals_ms[item])
            except Refused as refused:
                kind, name = subject_of(put)
                refusals.append(Refused(refused.reason, f"{kind} {name[:300]!r}: {refused}").at(item))
        return CheckedPuts(given, accepted, refusals)

    def put(self, values: Sequence[bytes], arrivals_ms: Sequence[int]) -> list[Refusal]:
        """Apply the puts and changes in order. A refused one changes nothing."""
        checked = self.check(values, arrivals_ms)
        for item, entry in checked.accepted.items():
            self.version, self.puts, self._columns = self.version + 1, self.puts + 1, None
            if self.history is not None:
                self.history.append(Revision(self.puts, arrivals_ms[item], self.current(entry), entry))
            if isinstance(entry, Action):
                self._apply(entry, arrivals_ms[item])
            else:
                self.products[entry.product_id], self.products_version = entry, self.version
                self._sizes.clear()
        return checked.refusals

    def dump_puts(self) -> bytes:
        """All but the settings."""
        parts = self.actions, self._windows, list(self.products.values()), self.puts
        return codec.encode(dict(zip(SavedPuts.__struct_fields__, parts, strict=True)))

    def load_puts(self, dumped: bytes | memoryview) -> None:
        """For a catalogue that has had no put."""
        saved = read_saved_puts(dumped)
        self.version = self.products_version = self.version + 1
        for action in saved.checked_actions():
            self._apply(action, 0)
        self.products = {str(own.product_id): cast(CheckedProduct, own) for own in saved.products}
        self._windows, self.puts, self._columns = saved.windows, saved.puts, None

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
        if settings.shares != self.periods[-1]:
            self._period_starts.append((arrival_ms, len(self.periods)))
            self.periods.append(settings.shares)
        self.settings, self.predictors = settings, read_predictors(settings.predictors)
        self.had_predictors |= bool(self.predictors)
        self.version += 1
        self.settings_version = self.version

    def rewind(self, now_ms: int) -> None:
        """Move the changes that a wild clock dated in the future to now."""
        for history in (*self._windows, self._configured, self._period_starts):
            history[:] = [(min(since_ms, now_ms), value) for since_ms, value in history]
        self._columns = None

    def get(self, action_id: str) -> CheckedAction | None:
        slot = self.slots.get(action_id)
        return None if slot is None else self.actions[slot]

    def has_product(self, product_id: str) -> bool:
        """With or without a record."""
        return product_id in self.products or bool(self.sold.get(product_id))

    def current(self, put: Put) -> Entry | None:
        """The action or the product that a put is about."""
        kind, name = subject_of(put)
        return self.get(name) if kind == "action" else self.products.get(name)

    def in_force(self, slots: Sequence[int] | None = None) -> list[CheckedAction]:
        """These actions, or all, with their products' statuses and conditions."""
        actions = self.actions if slots is None else map(self.actions.__getitem__, slots)
        return [under(self.products.get(product_of(action)), action) for action in actions]

    @property
    def configured_ms(self) -> list[int]:
        """When the shared settings changed."""
        return [arrival_ms for arrival_ms, _ in self._configured[1:]]

    def answer_sizes(self, channel: str) -> AnswerSizes:
        if (known := self.channels.get(channel)) is None:
            return AnswerSizes([], 0)
        if channel not in self._sizes:
            self._sizes[channel] = answer_sizes(self.in_force(known.slots))
        return self._sizes[channel]

    def first_put_ms(self, slot: int) -> int:
        return self._windows[slot][0][0]

    def listed(self, include_retired: bool = False) -> dict[str, CheckedAction]:
        return {a.action_id: a for a in self.actions if include_retired or a.status != "retired"}

    @property
    def columns(self) -> Columns:
        if self._columns is None:
            priors = [action.prior for action in self.actions]
            products = [self.products.get(product_of(action)) for action in self.actions]
            rules = [
                (a.suppress, p.suppress if p else None) for a, p in zip(self.actions, products, strict=True)
            ]
            self._columns = Columns(
                hash=hashes(list(self.slots), _ACTION_SEED),
                channel=np.array([self.channels[a.channel].number for a in self.actions], np.int64),
                window_ms=np.array([history[-1][1] for history in self._windows], np.int64),
                window_since_ms=np.array([h[-1][0] if len(h) > 1 else 0 for h in self._windows], np.int64),
                prior_positives=np.array([prior.positives if prior else 0.0 for prior in priors]),
                prior_negatives=np.array([prior.negatives if prior else 0.0 for prior in priors]),
                outbound=np.array([action.direction == "outbound" for action in self.actions], np.bool_),
                followed=np.array(list(map(self._is_followed, self.actions)), np.bool_),
                product=np.array([scope_of(product_of(action)) for action in self.actions], np.int64),
                ignored=np.array([list(map(_ignored, own)) for own in rules], np.int64).reshape(-1, 2, 3),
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

    def graces_ms(self, slots: Ints, arrivals_ms: Ints) -> Ints:
        """How long beyond its window an event of each action is remembered."""
        places, columns = _in_force(self._configured, arrivals_ms), self.columns
        graces: Ints = np.array([settings.grace_ms for settings in self._settings])[places]
        if columns.followed.any():
            longer = np.array([settings.attribution_grace_ms for settings in self._settings])[places]
            longer = np.maximum(longer, graces + columns.ignored[:, :, 1].max(axis=1)[slots])
            graces = np.where(columns.followed[slots], longer, graces)
        return graces

    def attribution_ends_ms(self, since_ms: Ints) -> Ints:
        """Until when a response without a request id is surely remembered, if it came at any time since."""
        starts_ms, places = np.array(self._configured, np.int64).T
        graces_ms = np.array([self._settings[place].attribution_grace_ms for place in places])
        applies = since_ms[:, None] < np.append(starts_ms[1:], NEVER)
        ends_ms: Ints = np.where(applies, np.maximum(since_ms[:, None], starts_ms) + graces_ms, NEVER).min(
            axis=1
        )
        return ends_ms

    def periods_at(self, times_ms: Ints) -> Ints:
        return _in_force(self._period_starts, times_ms)

    def period_starts_ms(self) -> Ints:
        """None starts before the first put."""
        return np.array([max(since_ms, self.first_put_ms(0)) for since_ms, _ in self._period_starts])

    def predictors_at(self, arrivals_ms: Ints) -> list[Predictors]:
        places = _in_force(self._configured, arrivals_ms).tolist()
        by_place = {place: read_predictors(self._settings[place].predictors) for place in set(places)}
        return list(map(by_place.__getitem__, places))

    def _is_followed(self, action: CheckedAction) -> bool:
        """Following costs speed, so a plain inbound action has to ask for it."""
        has_product = action.product_id or action.action_id in self.products
        return bool(action.direction == "outbound" or action.attribution or action.suppress or has_product)

    def _apply(self, action: CheckedAction, arrival_ms: int) -> None:
        self._sizes.pop(action.channel, None)
        window_ms = duration_ms(action.response_window)
        slot = self.slots.setdefault(action.action_id, len(self.actions))
        if (old := self.actions[slot] if slot < len(self.actions) else None) is None:
            self.sold[product_of(action)].append(slot)
        elif product_of(old) != product_of(action):
            self.sold[product_of(old)].remove(slot)
            self.sold[product_of(action)].append(slot)
        if action.product_id or (old and old.product_id):
            self.products_version = self.version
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


def _ignored(suppress: Suppress | None) -> tuple[int, int, int]:
    rule = suppress and suppress.after_ignored
    return (rule.count, duration_ms(rule.within), duration_ms(rule.pause)) if rule else (0, 0, 0)


def _in_force(history: list[tuple[int, int]], arrivals_ms: Ints, *, longest: bool = False) -> Ints:
    """The value of the last change at or before each arrival; the first value for anything earlier."""
    if len(history) == 1:
        return np.full(len(arrivals_ms), history[0][1])
    since, values = np.array(history, np.int64).T
    if longest:
        values = np.maximum.accumulate(values)
    found: Ints = values[np.searchsorted(np.maximum.accumulate(since[1:]), arrivals_ms, side="right")]
    return found
