"""The manual's own code and tables."""

import re
import subprocess
import sys
from pathlib import Path

from engine.web.http.problems import STATUSES

MANUAL = (Path(__file__).parents[2] / "docs" / "http.md").read_text()


def test_the_web_slot_how_to_teaches_the_engine(site):
    runners = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", MANUAL, re.S | re.M):
        command = [*runners[language], code.replace("http://127.0.0.1:8080", site.url)]
        printed = subprocess.check_output(command, text=True).strip()
    site.sync()
    belief = site.beliefs()[{"Go gold": "gold-card", "Drive off": "car-loan"}[printed]]
    assert (belief.impressions, belief.positives) == (1, 1)


def test_every_error_is_listed_with_its_status():
    rows = re.findall(r"^\| (\d{3}.*?) \| (.*?) \|", MANUAL, re.M)
    listed = {reason: statuses for statuses, reasons in rows for reason in re.findall(r"\w+", reasons)}
    assert listed.keys() == STATUSES.keys()
    assert all(str(status) in listed[reason] for reason, status in STATUSES.items())
