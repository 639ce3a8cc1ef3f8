import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "guide" / "campaign.md").read_text()


def test_the_page_runs_from_the_catalogue_to_a_lift(live_engine, tmp_path):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "ENGINE_BOOTSTRAP_SERVER": live_engine.bootstrap_server,
        "ENGINE_PREFIX": live_engine.prefix,
    }
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout)

    assert "The model earns more than holdout." in done.stdout
    assert "The model wins more positives than control." in done.stdout
    lift, beliefs = live_engine.lift()["email"], live_engine.beliefs()
    offered = int(re.findall(r"([\d,]+) with an offer", done.stdout)[0].replace(",", ""))
    assert lift.model.impressions + lift.control.impressions == 2 * offered
    assert beliefs["voucher"].impressions == 500
    assert beliefs["gold-card"].impressions > beliefs["savings"].impressions
