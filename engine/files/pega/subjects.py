"""What a row of a Pega export is about, and which action here that is."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from engine.core.messages import CheckedAction
from engine.files import cells
from engine.files.table import Names, Table, key

COLUMNS = ("Name", "Channel", "Direction", "Treatment", "Group", "Issue", "ConfigurationName", "ModelID")
DETAILS = ("group", "issue", "configuration", "model_id")
"""What tells apart subjects of one name and treatment, in the order in which action ids use it."""


class Subject(NamedTuple):
    """The fields are those of `COLUMNS`. Channel and direction are in lower case."""

    name: str | None
    channel: str | None
    direction: str | None
    treatment: str | None
    group: str | None
    issue: str | None
    configuration: str | None
    model_id: str | None

    def short_id(self, channel: str | None) -> str:
        return "/".join(filter(None, (channel, self.name, self.treatment)))


def spellings(name: str) -> Names:
    return name, f"py{name}"


def subject_sql(table: Table) -> str:
    """A list of texts, which `subject_of` reads."""
    columns = (table.find(*spellings(name)) for name in COLUMNS)
    return f"[{', '.join(cells.text(table, column) if column else 'NULL' for column in columns)}]"


def subject_of(texts: Sequence[str | None]) -> Subject:
    """Pega keeps any context beyond its fixed columns, such as the treatment, as JSON in the name."""
    inner: dict[str, str] = {}
    with suppress(msgspec.DecodeError, RecursionError):
        fields = msgspec.json.decode(texts[0] or "", type=dict[str, object])
        inner = {
            key(name).removeprefix("py"): value for name, value in fields.items() if isinstance(value, str)
        }
    found = Subject(*(inner.get(key(name)) or text for name, text in zip(COLUMNS, texts, strict=True)))
    return found._replace(
        channel=found.channel and found.channel.lower(), direction=found.direction and found.direction.lower()
    )


class Directory:
    """The catalogue's actions, by what `import pega` noted in their metadata."""

    def __init__(self, actions: Iterable[CheckedAction]) -> None:
        self.actions = {action.action_id: action for action in actions}
        self.noted: dict[str, Subject] = {}
        self._by_name: dict[tuple[object, ...], list[str]] = defaultdict(list)
        for action_id, action in self.actions.items():
            note = action.metadata.get("pega") if isinstance(action.metadata, dict) else None
            if isinstance(note, dict):
                own = Subject(*(str(note[field]) if note.get(field) else None for field in Subject._fields))
                self.noted[action_id] = own
                self._by_name[action.channel, own.name, own.treatment].append(action_id)

    def matches(self, subject: Subject) -> list[str]:
        """The actions that agree with the subject in all that both state. Retired ones are a last resort."""
        found = []
        for channel in (subject.channel, f"{subject.channel}-inbound", f"{subject.channel}-outbound"):
            alike = self._by_name.get((channel, subject.name, subject.treatment), [])
            found += [action_id for action_id in alike if _agree(subject, self.noted[action_id])]
            if (plain := subject.short_id(channel)) in self.actions and plain not in self.noted:
                found.append(plain)
        found = [name for name in found if subject.direction in (None, self.actions[name].direction)]
        return [name for name in found if self.actions[name].status != "retired"] or found


def _agree(one: Subject, other: Subject) -> bool:
    pairs = ((getattr(one, field), getattr(other, field)) for field in DETAILS)
    return all(ours == theirs for ours, theirs in pairs if ours and theirs)
