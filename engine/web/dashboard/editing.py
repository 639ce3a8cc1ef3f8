"""Adding and changing actions from the page. What is saved is what the visitor was shown, or else nothing."""

import msgspec
from msgspec import Struct

from engine.clock import now_ms
from engine.core.catalogue import Catalogue
from engine.core.catalogue.changes import subject_of
from engine.core.catalogue.differences import Worded, differences
from engine.core.messages import Action, ActionChange, ProductChange
from engine.core.messages.refusals import BadItem
from engine.web.http.problems import Problem


class Edit(Struct):
    put: msgspec.Raw
    """A new action, or a change to an action or a product."""
    shown: list[Worded] | None = None
    """When saving: the preview that the visitor agreed to."""


def preview(edit: Edit, catalogue: Catalogue) -> list[Worded]:
    checked = catalogue.check([bytes(edit.put)], [now_ms()])
    if checked.refusals:
        raise BadItem("actions", checked.refusals)
    given, new = checked.given[0], checked.accepted[0]
    old = catalogue.current(given)
    if old and not isinstance(given, ActionChange | ProductChange):
        raise Problem(
            "conflict",
            f"there is already {'an action' if isinstance(old, Action) else 'a product'} {subject_of(given)[1]!r}",
        )
    found = [own.worded() for own in differences(old, new, new)]
    if edit.shown not in (None, found):
        raise Problem("conflict", "someone else has changed it meanwhile: review the change again")
    return found


def read_edit(value: bytes) -> Edit:
    try:
        return msgspec.json.decode(value, type=Edit)
    except (ValueError, RecursionError) as error:
        raise Problem("invalid", str(error)) from None
