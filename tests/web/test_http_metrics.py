"""An alert on an increase needs its series before the first event."""

import re
from pathlib import Path
from typing import get_args

from prometheus_client.parser import text_string_to_metric_families
from web_site import Site

from engine.core.messages.refusals import Reason
from engine.web.http.problems import STATUSES


def documented_empty_reasons():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "deciding.md").read_text()
    rules = re.findall(r"^\| \d+ \|.*\| `(\w+)`[^|]*\|$", page, re.MULTILINE)
    others = re.findall(r"^\| (`.*?) \|", page.partition("| `reason` | Meaning |")[2].split("\n\n")[0], re.M)
    assert rules and others
    return {*rules, *re.findall(r"`(\w+)`", " ".join(others))}


def test_every_labelled_series_starts_at_zero(engine_broker, tmp_path):
    with Site(engine_broker, tmp_path) as site:
        families = text_string_to_metric_families(site.get("/metrics").body)
        samples = [sample for family in families for sample in family.samples]
    paths = {"inbound", "outbound", "http"}
    for name, labels in {
        "dead_letters_total": get_args(Reason),
        "empty_decisions_total": documented_empty_reasons(),
        "events_total": {"impressions", "responses"},
        "repeats_total": {"event", "decision"},
        "decisions_total": paths,
        "decision_seconds_count": paths,
        "unlearned_responses": {"late", "early", "orphan"},
        "stalled_partitions": {"learn", "decide", "outbound"},
        "lag_records": {"impressions", "responses", "requests", "outbound"},
        "http_refusals_total": STATUSES,
        "http_dropped_connections_total": {"idle", "unread"},
    }.items():
        at_zero = [s for s in samples if s.name == f"engine_{name}" and s.value == 0]
        assert set(labels) <= {label for sample in at_zero for label in sample.labels.values()}, name
