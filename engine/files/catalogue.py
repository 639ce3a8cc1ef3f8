"""The catalogue as a file that `Messages` reads back."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from engine.core.messages import Action, Product
from engine.core.messages.times import time_text
from engine.errors import BadInput
from engine.files.writer import ColumnType, is_table, replacing, table_writer

_COLUMNS: dict[str, ColumnType] = {
    **dict.fromkeys(("action_id", "channel", "direction", "status", "response_window"), "VARCHAR"),
    **dict.fromkeys(("prior.positives", "prior.negatives", "min_reach", "value", "weight"), "DOUBLE"),
    "min_propensity": "DOUBLE",
    **dict.fromkeys(("starts_at", "ends_at", "eligibility"), "VARCHAR"),
    "budget.max": "BIGINT",
    **dict.fromkeys(("budget.period", "metadata", "product_id", "suppress", "attribution"), "VARCHAR"),
}


def write_actions(path: Path, actions: Iterable[Action | Product]) -> None:
    """The name's ending picks the format; `-` is JSON on standard output."""
    fields = list(map(_fields, actions))
    if is_table(path):
        with table_writer(path, _COLUMNS) as write:
            write(list(map(_row, fields)))
        return
    ending = ".json" if str(path) == "-" else path.suffix.lower()
    if ending not in (".json", ".jsonl", ".ndjson"):
        raise BadInput(f"end the name of {path} in .json, .jsonl, .csv, .csv.gz or .parquet")
    with replacing(path) as draft:
        if ending == ".json":
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(fields)) + b"\n")
        else:
            draft.write_bytes(msgspec.json.Encoder().encode_lines(fields))


def _fields(action: Action | Product) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(action)
    for name in fields.keys() & {"starts_at", "ends_at"}:
        fields[name] = time_text(fields[name])
    return fields


def _row(fields: dict[str, Any]) -> dict[str, object]:
    row = fields | {f"{name}.{k}": v for name in ("prior", "budget") for k, v in fields.get(name, {}).items()}
    for name in fields.keys() & {"eligibility", "metadata", "suppress", "attribution"}:
        row[name] = msgspec.json.encode(fields[name]).decode()
    return row
