"""The manual's own examples, and the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
from outside import command

from engine import Client
from engine.broker import Broker, free_port
from engine.testing.brokers import container_settings

ROOT = Path(__file__).parents[2]


def python_in(page):
    return "\n\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_how_to_passes_in_a_project_of_its_own(engine_broker, tmp_path):
    (tmp_path / "test_service.py").write_text(python_in("docs/testing.md"))
    environment = os.environ | {"ENGINE_TEST_BROKER": engine_broker}
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:schemathesis"]
    result = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert re.search(r"^2 passed", result.stdout, re.MULTILINE), result.stdout.replace("passed", "ok")


def test_the_readme_example_runs(capsys):
    exec(python_in("README.md"), {})
    assert capsys.readouterr().out.split()[-1] == "1"


def test_the_container_settings_make_a_working_broker(tmp_path):
    port = free_port()
    settings = container_settings(port, free_port())
    settings["listeners"] = settings["listeners"].replace("://:", "://127.0.0.1:")
    with Broker(tmp_path, port, settings) as broker, Client(broker.address) as client:
        assert client.configure(grace="2d").grace == "2d"
        broker.kill()


def test_the_demo_tells_its_story_when_piped_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = command("demo", "--seconds", "12")
    assert result.returncode == 0, result.stderr
    assert "\x1b" not in result.stdout
    for told in (
        "Dashboard: http://127.0.0.1:",
        "launched cashback",
        "retired travel-cover",
        "An even split",
    ):
        assert told in result.stdout
    last_table = result.stdout.rpartition("After ")[2]
    assert "gold-card" in last_table and "travel-cover" not in last_table
    left = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("TMPDIR") == str(tmp_path)
    ]
    assert [process for process in left if process.pid != os.getpid()] == [] and not list(tmp_path.iterdir())
