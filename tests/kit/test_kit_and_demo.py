"""The manual's own examples, and the demo."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from outside import command
from rich.console import Console

from engine import Client, Engine
from engine.broker import Broker, free_port
from engine.demo.customers import SimulatedCustomers
from engine.demo.market import LEAVER, PRODUCTS, SEGMENTS
from engine.demo.screen import ending, screen
from engine.testing.brokers import container_settings

ROOT = Path(__file__).parents[2]


def python_in(page):
    return "\n\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_how_to_passes_in_a_project_of_its_own(engine_broker, tmp_path):
    (tmp_path / "test_service.py").write_text(python_in("docs/reference/testing.md"))
    environment = os.environ | {"ENGINE_TEST_BROKER": engine_broker}
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:schemathesis"]
    result = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert re.search(r"^2 passed", result.stdout, re.MULTILINE), result.stdout.replace("passed", "ok")


def test_the_readme_example_runs(capsys):
    exec(python_in("README.md"), {})
    assert capsys.readouterr().out.split()[-1] == "1"


def test_the_guide_finds_each_segments_favourite(capsys):
    exec(python_in("docs/guide/personalise.md"), {})
    student, family = capsys.readouterr().out.splitlines()
    assert student.startswith("student car-loan") and family.startswith("family mortgage")
    assert "attribute='segment'" in student


def test_the_container_settings_make_a_working_broker(tmp_path):
    port = free_port()
    settings = container_settings(port, free_port())
    settings["listeners"] = settings["listeners"].replace("://:", "://127.0.0.1:")
    with Broker(tmp_path, port, settings) as broker, Client(broker.address) as client:
        assert client.configure(grace="2d").grace == "2d"
        broker.kill()


def visited(rounds, **settings):
    """The demo's customers, after rounds of a second each."""
    second = 0
    engine = Engine(seed=0, clock=lambda: 1_767_225_600_000 + 1_000 * second, **settings)
    customers = SimulatedCustomers(engine, seed=0)
    for name in PRODUCTS:
        customers.launch(name)
    for second in range(rounds):
        customers.visit(1_000, second)
        engine.sync()
    customers.answer(float("inf"))
    return engine, customers


def test_each_of_the_demos_segments_finds_its_own_offer_on_one_screen():
    engine, customers = visited(15, predictors="all")
    best = [customers.best_offer(number) for number in range(len(SEGMENTS))]
    assert len(set(best)) == len(SEGMENTS)
    assert min(customers.shares("web", number)[name] for number, name in enumerate(best)) > 0.6
    assert customers.won > 1.5 * customers.one_for_all()

    console = Console(file=io.StringIO(), width=200)
    console.print(screen(engine, customers, 15), "", ending(customers), sep="\n")
    text = console.file.getvalue()
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80
    for segment, name in zip(SEGMENTS, best, strict=True):
        assert re.search(rf"{segment.name} +{name} +\d+% #+ +{name}", text)
    assert re.search(r"matter: profile \d+%, age \d+%", text)


def test_without_predictors_the_demo_gains_nothing_over_one_offer_for_all():
    _, customers = visited(15)
    assert 0.85 < customers.won / customers.one_for_all() < 1.05


def test_the_demos_one_offer_for_all_is_the_best_that_is_live():
    _, customers = visited(3)
    before = customers.one_for_all()
    assert before == pytest.approx(3_000 * PRODUCTS["gold-card"].rate, rel=0.03)
    customers.retire("gold-card")
    customers.retire(LEAVER)
    customers.visit(3_000, 3)
    assert customers.one_for_all() - before == pytest.approx(3_000 * PRODUCTS["car-loan"].rate, rel=0.05)


def test_traffic_only_leaves_predictors_off_and_says_what_to_run(live_engine):
    before = live_engine.settings()
    result = command("demo", "--traffic-only", "--seconds", "1", on=live_engine)
    assert result.returncode == 0, result.stderr
    assert live_engine.configure() == before
    advice = re.search(r"^engine (configure .*)", result.stdout, re.MULTILINE)[1]
    assert command(*advice.split()).returncode == 0
    assert live_engine.configure().predictors == "all"


def test_the_demo_tells_its_story_when_piped_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = command("demo", "--seconds", "12")
    assert result.returncode == 0, result.stderr
    assert "\x1b" not in result.stdout
    for told in (
        "Dashboard: http://127.0.0.1:",
        "launched cashback",
        "retired travel-cover",
        "The best single offer for all",
    ):
        assert told in result.stdout
    last_table = result.stdout.rpartition("After ")[2]
    assert "gold-card" in last_table and "travel-cover" not in last_table
    assert "students" in last_table and "are off" not in last_table
    left = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("TMPDIR") == str(tmp_path)
    ]
    assert [process for process in left if process.pid != os.getpid()] == [] and not list(tmp_path.iterdir())
