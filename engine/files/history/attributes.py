"""Each impression's predictors, as the table `attributes`. They play no part in recognising a row."""

import re

from engine.files.history.rows import HistoryFile
from engine.files.predictors import PredictorColumns
from engine.files.profiles import Rows
from engine.files.table import Column, key

_PEGA = re.compile("p[xyz].*|modelcontrolgroup|controlgroupvalidity(start|end)|bundle(name|head)")


def read_attributes(history: HistoryFile) -> set[Column]:
    """Returns the columns that it took, or left out for a reason."""
    table = history.table
    table.db.execute(
        """CREATE VIEW openings AS SELECT opening AS n, positive, customer_id FROM impressions WHERE NOT orphan"""
    )
    free = [column for column in table.columns if column not in history.own_columns]
    chosen = PredictorColumns(table, history.predictors, free, history.rules, None)
    chosen.read(
        Rows(customer="customer_id", source="cells JOIN openings USING (n)", positive="positive"),
        bookkeeping=lambda header: history.is_pega and bool(_PEGA.fullmatch(key(header))),
    )
    history.has_attributes = chosen.has_values
    history.result.predictors, history.result.left_out = chosen.names, chosen.left_out
    return chosen.columns
