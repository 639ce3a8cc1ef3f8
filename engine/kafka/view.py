"""A process's own copy of the small topics: the catalogue and settings, and if wanted what was learned."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby

import msgspec
import numpy as np
from confluent_kafka import Message

from engine.core.arrays import NEVER
from engine.core.catalogue import Catalogue, Revision
from engine.core.catalogue.settings import Settings, setting_name
from engine.core.learning.personal.model import Model
from engine.core.messages import Belief, ReachCap
from engine.core.messages.refusals import Refusal, batch_too_large
from engine.core.suppression import Suppressions
from engine.core.suppression.opt_outs import read_opt_outs
from engine.core.suppression.spells import SPELL
from engine.errors import EngineError
from engine.kafka import pages
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.formats import CatalogueCopy, SettingsChange, SpellsHeader, pack, unpack
from engine.kafka.models import models_of
from engine.kafka.reader import Reader, read_all
from engine.kafka.writer import Records, Writer

CATALOGUE = _ACTIONS, _SETTINGS = Partition("actions"), Partition("settings")

COPIES = Partition("catalogue")
"""A worker saves the catalogue there now and then, since `actions` grows for ever."""

SUPPRESSION = OPT_OUTS, SPELLS = Partition("suppressions"), Partition("spells")

LEARNED = ("beliefs", "reach-caps", "models", "suppressions", "spells")
"""What a process follows if it decides."""


class Latest[M: (Belief, ReachCap)]:
    """The latest message of each action in a compacted topic, decoded only when someone asks."""

    def __init__(self, kind: type[M]) -> None:
        self._decode: Callable[[bytes], M] = msgspec.json.Decoder(kind).decode
        self._current: dict[str, M] = {}
        self.unread: dict[bytes | None, bytes | None] = {}

    def changes(self) -> list[M]:
        """What has changed since the last call of this or `current`."""
        changed: list[M] = [self._decode(value) for value in self.unread.values() if value]
        self.unread.clear()
        self._current.update({message.action_id: message for message in changed})
        return changed

    def current(self) -> dict[str, M]:
        self.changes()
        return self._current


class View:
    """It changes only inside `poll` and `catch_up`, so its owner needs no lock."""

    def __init__(
        self, cluster: Cluster, *, learned: Sequence[str] = (), history: list[Revision] | None = None
    ) -> None:
        """`learned` names the topics to follow out of `LEARNED`. Each put is added to `history`."""
        self.catalogue = Catalogue()
        self.catalogue.history = history
        self.beliefs, self.reach_caps = Latest(Belief), Latest(ReachCap)
        self.suppressions = Suppressions()
        self._models: dict[int, Model | None] = {}
        self._unread_models: dict[bytes | None, bytes | None] = {}
        self.first_settings: Settings | None = None
        self.refused: dict[int, Refusal] = {}
        """The refused puts, by offset."""
        self.applied = 0
        """How many records it has taken in."""
        self.partitions = cluster.partitions("actions", "settings", *learned)
        self.cluster = cluster
        self._changed: dict[str, object] = {}
        self._actions_id: str | None = None
        self._format_1_puts = 0
        cluster.pin({COPIES.topic, *(partition.topic for partition in self.partitions)})
        starts = cluster.offsets(self.partitions, "start")
        if cut := [
            cluster.name(partition.topic) for partition in (*CATALOGUE, OPT_OUTS) if starts.get(partition)
        ]:
            raise EngineError(
                "input_lost", f"the first records of {cut[0]} were deleted; restore it from a backup"
            )
        self.puts_end = self.copied_end = self._load_copy() if history is None else 0
        """How far into `actions` the catalogue goes, and how far the latest known copy of it does."""
        self._reader = Reader(cluster, starts | {_ACTIONS: self.puts_end}, self._skipped)
        # The settings say how the puts are to be judged, so they come first.
        self._apply(list(chain.from_iterable(self._reader.until(cluster.offsets([_SETTINGS], "stable")))))

    def poll(self) -> bool:
        """Apply what has arrived, without waiting, and say whether there was any."""
        messages = self._reader.poll(most=2_000)
        self._apply(messages)
        return bool(messages)

    def models(self) -> dict[int, Model | None]:
        """The personal models by channel number."""
        if self._unread_models:
            self._models |= models_of(self._unread_models)
            self._unread_models.clear()
        return self._models

    def behind(self, ends: Mapping[Partition, int]) -> bool:
        return bool(self._reader.behind(ends))

    def catch_up(self, ends: Mapping[Partition, int] | None = None) -> Catalogue:
        """Read up to the given ends, or else all that has been committed."""
        for messages in self._reader.until(ends or self.cluster.pinned_ends(self.partitions)):
            self._apply(messages)
        return self.catalogue

    def configure(self, writer: Writer, changes: Mapping[str, object]) -> Settings:
        new = msgspec.structs.asdict(self.catch_up().settings_after(changes))
        names = map(setting_name, changes)
        writer.send(Records("settings", [pack(SettingsChange({name: new[name] for name in names}))]))
        return self.catch_up().settings

    def agree(self, writer: Writer, given: Mapping[str, object]) -> None:
        """Set the shared settings if this is the first worker; otherwise check that it agrees with them."""
        mine = Settings().changed(given)
        self.catch_up()
        if self._actions_id is None:
            change = SettingsChange({}, actions_id=self.cluster.pinned["actions"].id)
            if self.first_settings is None:
                change.values, change.first = msgspec.structs.asdict(Settings.first(given)), True
            else:
                change.format_1_puts = self.cluster.offsets([_ACTIONS], "end")[_ACTIONS]
            writer.send(Records("settings", [pack(change)]))  # a worker of format 1 stops when it reads this
            self.catch_up()
        for name in given:
            value, current = getattr(mine, name), getattr(self.catalogue.settings, name)
            if value not in (current, getattr(self.first_settings, name)):
                raise EngineError(
                    "settings_differ",
                    f"this worker was given {name}={value}, but all workers share {name}={current}: "
                    f"leave it out, or change it with `engine configure {name}={value}`",
                )

    def close(self) -> None:
        self._reader.close()

    def _load_copy(self) -> int:
        """Take the saved copy of the catalogue, if there is one, and return where its puts end."""
        cluster = self.cluster
        if COPIES.topic not in cluster.pinned:
            return 0
        ends = cluster.offsets([COPIES, _ACTIONS], "stable")
        found = read_all(cluster, COPIES.topic) if ends[COPIES] else ()
        if value := pages.newest({page.key() or b"": page.value() or b"" for page in found}):
            header, body = unpack(CatalogueCopy, value)
            if header.actions_id == cluster.pinned["actions"].id and header.position <= ends[_ACTIONS]:
                self.catalogue.load_puts(body)
                return header.position
        return 0

    def _apply(self, messages: list[Message]) -> None:
        self.applied += len(messages)
        by_topic: dict[str, list[Message]] = {}
        for name, batch in groupby(messages, Message.topic):
            by_topic.setdefault(self.cluster.short(name or ""), []).extend(batch)
        for message in by_topic.pop("settings", ()):
            self._configure(message.value() or b"", message.timestamp()[1])
        puts = by_topic.pop("actions", ())
        for format_1, run in groupby(puts, lambda put: (put.offset() or 0) < self._format_1_puts):
            self.catalogue.format_1 = format_1
            self._put(list(run))
        self.catalogue.format_1 = self._format_1_puts == NEVER
        if opt_outs := by_topic.pop("suppressions", ()):
            values, times_ms = [m.value() or b"" for m in opt_outs], [m.timestamp()[1] for m in opt_outs]
            self.suppressions.add(read_opt_outs(values, times_ms)[0])  # an agent reports the refused ones
        if spells := by_topic.pop("spells", ()):
            bodies = (unpack(SpellsHeader, message.value() or b"")[1] for message in spells)
            self.suppressions.add(np.frombuffer(b"".join(bodies), SPELL))
        unread = {
            "beliefs": self.beliefs.unread,
            "reach-caps": self.reach_caps.unread,
            "models": self._unread_models,
        }
        for topic, records in by_topic.items():
            unread[topic].update(zip(map(Message.key, records), map(Message.value, records), strict=True))

    def _skipped(self, partition: Partition, offsets: range) -> None:
        if partition == _ACTIONS:
            self.refused[offsets.start] = batch_too_large(offsets)

    def _put(self, puts: list[Message]) -> None:
        refusals = self.catalogue.put([m.value() or b"" for m in puts], [m.timestamp()[1] for m in puts])
        self.refused |= {puts[refusal.item].offset() or 0: refusal for refusal in refusals}
        self.puts_end = (puts[-1].offset() or 0) + 1

    def _configure(self, record: bytes, arrival_ms: int) -> None:
        change = unpack(SettingsChange, record)[0]
        if self._actions_id is None and change.actions_id is not None:
            self._actions_id, self._format_1_puts = change.actions_id, change.format_1_puts
            if self._actions_id != self.cluster.pinned["actions"].id:
                raise EngineError(
                    "state_lost",
                    f"{self.cluster.name('actions')} was deleted and made anew, and all that is stored refers to "
                    "the old one: restore Kafka from a backup, or start under a new --prefix",
                )
        elif self._actions_id is None and change.first:  # format 1 has run, and has not been upgraded yet
            self._format_1_puts = NEVER
        if not change.first:
            self._changed |= change.values
        elif self.first_settings is None:
            # They hold for events that were waiting before the first worker started, too.
            self.first_settings, arrival_ms = Settings().changed(change.values), 0
        if change.values:
            self.catalogue.configure((self.first_settings or Settings()).changed(self._changed), arrival_ms)
