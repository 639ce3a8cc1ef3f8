"""The first page of the guide, run as it stands."""

import os
import re
import subprocess
import sys
from pathlib import Path

from engine.testing.live import LiveEngine

PAGE = (Path(__file__).parents[2] / "docs" / "guide" / "first-offer.md").read_text()


def test_the_page_teaches_the_engine_through_kafka_and_over_http(engine_broker, tmp_path):
    runners, printed = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}, []
    with LiveEngine(engine_broker, tmp_path, http_port=0) as engine:
        url = engine.worker.url
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "ENGINE_BOOTSTRAP_SERVER": engine_broker,
            "ENGINE_PREFIX": engine.prefix,
        }
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", PAGE, re.S | re.M):
            command = [*runners[language], code.replace("http://127.0.0.1:8080", url)]
            printed.append(subprocess.check_output(command, text=True, env=environment).strip())
        engine.sync()
        counted = {
            name: (own.impressions, own.positives)
            for name, own in engine.beliefs().items()
            if own.impressions
        }
    assert '"action_id":"savings"' in printed[1]
    assert counted == {
        "savings": (1, 1),
        {"Go gold": "gold-card", "Drive off": "car-loan"}[printed[-1]]: (1, 1),
    }
