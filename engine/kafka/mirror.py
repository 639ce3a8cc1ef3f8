"""A process's own copy of the small topics: the catalogue and settings, and if wanted beliefs and caps."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import msgspec
from confluent_kafka import Message

from engine.core.catalogue import Catalogue
from engine.core.messages import Belief, ReachCap
from engine.core.refusals import Refusal
from engine.core.settings import Settings
from engine.errors import EngineError
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.formats import SettingsChange, pack, unpack
from engine.kafka.reader import Reader
from engine.kafka.writer import Records, Writer

CATALOGUE = (Partition("actions"), Partition("settings"))

M = TypeVar("M", Belief, ReachCap)


class Latest(Generic[M]):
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


class Mirror:
    """It changes only inside `poll` and `catch_up`, so its owner needs no lock."""

    def __init__(self, cluster: Cluster, *, learned: bool = False) -> None:
        self.catalogue = Catalogue()
        self.beliefs, self.reach_caps = Latest(Belief), Latest(ReachCap)
        self.first_settings: Settings | None = None
        self.refused: dict[int, Refusal] = {}
        """The refused puts, by offset."""
        self.partitions = cluster.partitions(
            "actions", "settings", *(("beliefs", "reach-caps") if learned else ())
        )
        self._cluster = cluster
        self._changed: dict[str, object] = {}
        starts = cluster.offsets(self.partitions, "start")
        if cut := [cluster.name(partition.topic) for partition in CATALOGUE if starts[partition]]:
            raise EngineError(
                "input_lost", f"the first records of {cut[0]} were deleted; restore it from a backup"
            )
        self._reader = Reader(cluster, starts)

    def poll(self) -> bool:
        """Apply what has arrived, without waiting, and say whether there was any."""
        messages = self._reader.poll(most=2_000)
        self._apply(messages)
        return bool(messages)

    def behind(self, ends: Mapping[Partition, int]) -> bool:
        return bool(self._reader.behind(ends))

    def catch_up(self, ends: Mapping[Partition, int] | None = None) -> Catalogue:
        """Read up to the given ends, or else all that has been committed."""
        for messages in self._reader.until(ends or self._cluster.offsets(self.partitions, "stable")):
            self._apply(messages)
        return self.catalogue

    def configure(self, writer: Writer, changes: Mapping[str, object]) -> Settings:
        new = msgspec.structs.asdict(self.catch_up().settings.changed(changes))
        names = [name.replace("-", "_").lower() for name in changes]
        writer.send(Records("settings", [pack(SettingsChange({name: new[name] for name in names}))]))
        return self.catch_up().settings

    def agree(self, writer: Writer, given: Mapping[str, object]) -> None:
        """Set the shared settings if this is the first worker; otherwise check that it agrees with them."""
        mine = Settings().changed(given)
        self.catch_up()
        if self.first_settings is None:
            writer.send(Records("settings", [pack(SettingsChange(msgspec.structs.asdict(mine), first=True))]))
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

    def _apply(self, messages: list[Message]) -> None:
        by_topic: dict[str | None, list[Message]] = {}
        for message in messages:
            by_topic.setdefault(message.topic(), []).append(message)
        for name, batch in by_topic.items():
            topic = self._cluster.short(name or "")
            if topic == "actions":
                refusals = self.catalogue.put(
                    [m.value() or b"" for m in batch], [m.timestamp()[1] for m in batch]
                )
                self.refused |= {batch[refusal.item].offset() or 0: refusal for refusal in refusals}
            elif topic == "settings":
                for message in batch:
                    self._configure(unpack(SettingsChange, message.value() or b"")[0], message.timestamp()[1])
            else:
                latest = self.beliefs if topic == "beliefs" else self.reach_caps
                latest.unread.update(zip(map(Message.key, batch), map(Message.value, batch), strict=True))

    def _configure(self, change: SettingsChange, arrival_ms: int) -> None:
        if not change.first:
            self._changed |= change.values
        elif self.first_settings is None:
            # They hold for events that were waiting before the first worker started, too.
            self.first_settings, arrival_ms = Settings().changed(change.values), 0
        self.catalogue.configure((self.first_settings or Settings()).changed(self._changed), arrival_ms)
