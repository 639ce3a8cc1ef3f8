"""The report by day, action and group, one event at a time. It shares no code with the engine."""

from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal

from recount import GROUPS, by_id, judge

BY = ("day", "action", "group")


def recount(impressions, responses, window_ms):
    """Only the impressions' own groups are known here."""
    rows, answers = defaultdict(lambda: [0, 0, Decimal(0)]), by_id(responses)
    for identity, shown in by_id(impressions).items():
        outcome, _, _, value = judge(shown, answers.get(identity, []), identity[2], window_ms)
        time = min(min(time, arrival) for _, time, arrival in shown)
        group = next((name for name in GROUPS if any(own.get("group") == name for own, _, _ in shown)), None)
        row = rows[str(datetime.fromtimestamp(time / 1000, UTC).date()), identity[2], group]
        row[:] = row[0] + 1, row[1] + (outcome == "positive"), row[2] + Decimal(str(value))
    return {key: (shown, won, float(value)) for key, (shown, won, value) in rows.items()}


def of_report(rows):
    return {tuple(map(row.get, BY)): (row["impressions"], row["positives"], row["value"]) for row in rows}
