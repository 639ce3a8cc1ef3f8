"""The peers: installing them, each apart from the engine's environment, and running them."""

import shutil
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import pathsep
from pathlib import Path

import jgo
from confluent_kafka.admin import NewTopic

from benchmarks.harness import Bench, Contender, WrongAnswer
from engine.broker import KAFKA_VERSION
from engine.kafka.topics import Layout

NAMES = ("kafka-streams", "quix", "faust")

_HERE = Path(__file__).parent
_INSTALLED = _HERE / ".installed"
_JARS = (
    f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}+com.alibaba.fastjson2:fastjson2:2.0.57"
    "+org.slf4j:slf4j-simple:1.7.36"
)
_JAVA_OPTIONS = ("-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


@contextmanager
def running(bench: Bench, name: str, job: str, *arguments: str) -> Iterator[Contender]:
    """A peer on empty topics, with as many partitions as the engine's. It may still be starting."""
    command = _command(name)
    with bench.place() as (cluster, folder):
        topics = ("events", "counts") if job == "count" else ("requests", "decisions")
        new = [NewTopic(cluster.name(topic), Layout().partitions, 1) for topic in topics]
        for created in cluster.admin.create_topics(new).values():
            created.result()
        with (log := folder / "log").open("wb") as output:
            process = subprocess.Popen(
                [*command, job, cluster.address, cluster.prefix, *arguments],
                cwd=folder,
                stdout=output,
                stderr=output,
                start_new_session=True,  # as the worker has: Linux shares the cores out by session
            )

        def check_alive() -> None:
            if process.poll() is not None:
                raise WrongAnswer(f"{name} stopped:\n{log.read_text()[-3_000:]}")

        try:
            peer = Contender(cluster, process.pid, check_alive)
            peer.wait_for(lambda: len(cluster.describe(topics)) == len(topics))
            yield peer
        finally:
            process.kill()
            process.wait()


@cache
def _command(name: str) -> list[str | Path]:
    if name == "faust":
        return [sys.executable, _HERE / "faust_app.py"]
    if name == "quix":
        if not (python := _INSTALLED / "quix" / "bin" / "python").exists():
            print("Installing Quix Streams (once)...", file=sys.stderr)
            venv.create(_INSTALLED / "quix", with_pip=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--requirement", _HERE / "quix-requirements.txt"], check=True)
        return [python, _HERE / "quix_app.py"]
    if not shutil.which("javac"):
        raise SystemExit("Kafka Streams needs javac: install JDK 25, or leave it out with --peers quix faust")
    classes = pathsep.join(map(str, [_INSTALLED / "java", *jgo.build(_JARS).all_jars]))
    javac = ["javac", "--release", "25", "-cp", classes, "-d", _INSTALLED / "java"]
    subprocess.run([*javac, _HERE / "Count.java"], check=True)
    return ["java", *_JAVA_OPTIONS, "-cp", classes, "Count"]
