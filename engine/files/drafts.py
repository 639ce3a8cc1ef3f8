"""What `campaign --actions FILE --at DATE` supposes."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from engine.clock import now_ms
from engine.core.catalogue import Catalogue
from engine.core.catalogue.drafts import Draft, later_ms
from engine.core.messages import codec
from engine.errors import BadInput
from engine.files.messages import Messages
from engine.files.sending import planned_puts
from engine.files.source import Spelling, open_source


def read_drafts(
    actions: Path | None, at: str | None, spelling: Spelling, catalogue: Catalogue
) -> list[Draft]:
    """The run that was asked for; and after a draft, that of the present catalogue at the same time."""
    present = Draft(at_ms=later_ms(None if at is None else _time(at, spelling.timezone), now_ms()))
    if actions is None:
        return [present]
    with open_source(actions, Spelling(notify=spelling.notify)) as source:
        if not source.is_json:
            source.spelling = replace(spelling, encoding=None)
        puts = planned_puts(Messages(source, "actions"), catalogue).actions
    return [Draft(codec.encode_each(puts), present.at_ms), present]


def _time(text: str, timezone: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise BadInput(f"--at: write {text[:40]!r} like 2027-03-01, or 2027-03-01T09:00+01:00") from None
    try:
        return time if time.tzinfo else time.replace(tzinfo=ZoneInfo(timezone))
    except ValueError, ZoneInfoNotFoundError:
        raise BadInput(f"--at needs an offset, since --timezone {timezone!r} is not a place") from None
