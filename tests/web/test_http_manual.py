"""The manual's table of errors."""

import re
from pathlib import Path

from engine.web.http.problems import STATUSES

MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "http.md").read_text()


def test_every_error_is_listed_with_its_status():
    rows = re.findall(r"^\| (\d{3}.*?) \| (.*?) \|", MANUAL, re.M)
    listed = {reason: statuses for statuses, reasons in rows for reason in re.findall(r"\w+", reasons)}
    assert listed.keys() == STATUSES.keys()
    assert all(str(status) in listed[reason] for reason, status in STATUSES.items())
