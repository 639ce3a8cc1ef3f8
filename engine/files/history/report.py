"""What the user says about a history, and what an import says back."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from engine.files.predictors import Reason

Meaning = Literal["positive", "negative", "no-response", "impression", "ignore"]
"""What an outcome means. Each is also the name of an option."""


class Choices(NamedTuple):
    outcomes: Mapping[str, Meaning] = {}
    """By word, in lower case."""
    skip_unknown_actions: bool = False
    skip_orphans: bool = False
    late_as_negative: bool = False
    keep_outcomes: bool = False
    no_overlap: bool = False


class FoundRows(Struct):
    reason: str
    rows: int
    example: str


class Reconciliation(Struct):
    """read = counted + imported_before + repeats + skipped, unless something is refused: then nothing counts."""

    read: int
    counted: int = 0
    imported_before: int = 0
    repeats: int = 0
    """Rows about an impression that another row has too."""
    positives: int = 0
    late: int = 0
    """With `positives`, a part of `counted`."""
    turned_positive: int = 0
    """A part of `imported_before`."""
    skipped: list[FoundRows] = []
    refused: list[FoundRows] = []
    unused_columns: list[str] = []
    predictors: list[str] = []
    left_out: dict[str, Reason] = {}
    """Columns that are no predictors, though the setting is `all`."""
