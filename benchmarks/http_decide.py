"""Single inbound decisions over HTTP, with wrk on loopback and 100 actions.

    apt install wrk && python benchmarks/http_decide.py

A whole worker runs on a real broker, and its beliefs keep changing. CPU time is that of the web process, and
includes logging each decision to Kafka. A run fails unless every answer is a 200, has an offer, and is logged.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from rich.console import Console
from rich.table import Table

from engine.broker import Broker
from engine.config import Config
from engine.testing.live import LiveEngine

ACTIONS = 100
PACE = 2_000
AS_SHIPPED = Config().model_dump(include={"partitions", "journal_partitions", "learn_every_ms"})


class Case(NamedTuple):
    channel: str
    pace: int = 0
    watched: bool = False

    def __str__(self) -> str:
        pace = f"{self.pace:,} a second" if self.pace else "flat out"
        return f"{self.channel}, {pace}{', dashboard open' if self.watched else ''}"


CASES = [Case("plain"), Case("rules"), Case("plain", PACE), Case("rules", PACE), Case("plain", PACE, True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=int, default=10, help="of each case")
    parser.add_argument("--bootstrap-server", help="default: a broker of its own")
    options = parser.parse_args()
    if not shutil.which("wrk"):
        parser.error("wrk is not on PATH")
    table = Table("Case", "A second", "Per CPU-second", "Median ms", "p99 ms")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address = options.bootstrap_server or stack.enter_context(Broker(folder / "kafka")).address
        engine = stack.enter_context(LiveEngine(address, folder, http_port=0, **AS_SHIPPED))
        url = engine.worker.url
        put(engine)
        teach(engine, 20_000)
        engine.sync()
        stack.enter_context(repeated(lambda: teach(engine, 50), 0.5))
        wrk(url, CASES[2], 2 * options.seconds)  # the broker's JIT warms up
        for case in CASES:
            table.add_row(str(case), *measure(engine, url, case, options.seconds))
    Console().print(table)


def put(engine: LiveEngine) -> None:
    for channel in ("plain", "rules"):
        actions = [{"action_id": f"{channel}-{n}", "channel": channel} for n in range(ACTIONS)]
        if channel == "rules":
            for n, action in enumerate(actions):
                action["eligibility"] = [{"attribute": "age", "op": ">=", "value": 18 + n % 30}]
        engine.put_actions([action | {"direction": "inbound"} for action in actions])


def teach(engine: LiveEngine, count: int) -> None:
    ids = {"request_id": os.urandom(8).hex()}
    for channel in ("plain", "rules"):
        shown = [
            ids | {"customer_id": n, "action_id": f"{channel}-{random.randrange(ACTIONS)}"}
            for n in range(count)
        ]
        engine.record_impressions(shown)
        engine.record_responses(
            [event | {"outcome": "positive"} for event in shown if random.random() < 0.04]
        )


def measure(engine: LiveEngine, url: str, case: Case, seconds: int) -> list[str]:
    port = int(url.rpartition(":")[2])
    [web] = [
        child
        for child in psutil.Process(engine.worker.process.pid).children()
        if any(socket.laddr.port == port and not socket.raddr for socket in child.net_connections())
    ]

    def logged() -> int:
        return sum(engine.cluster.offsets(engine.cluster.partitions("decisions"), "end").values())

    before, cpu_s = logged(), sum(web.cpu_times()[:2])
    with repeated(lambda: case.watched and fetch(f"{url}/dashboard/state?channel={case.channel}"), 1.5):
        run = wrk(url, case, seconds)
    engine.wait_for(lambda: logged() - before >= run["requests"])
    cpu_s = sum(web.cpu_times()[:2]) - cpu_s
    if run["errors"] or re.search(r"engine_empty_decisions_total\{.*\} [1-9]", fetch(f"{url}/metrics")):
        raise SystemExit(f"{case}: {run['errors']} calls failed, or some decisions were empty")
    rates = run["requests"] / run["seconds"], run["requests"] / cpu_s
    return [*(f"{rate:,.0f}" for rate in rates), f"{run['median_ms']:.1f}", f"{run['p99_ms']:.1f}"]


def wrk(url: str, case: Case, seconds: int) -> dict[str, float]:
    flags = ["-t1", f"-c{200 if case.pace else 64}", f"-d{seconds}", "-s", Path(__file__).with_suffix(".lua")]
    command = ["wrk", "--timeout=30", *flags, f"{url}/v1/decide", "--", case.channel, str(case.pace)]
    return json.loads(subprocess.check_output(command, timeout=seconds + 30).splitlines()[-1])


def fetch(url: str) -> str:
    with urllib.request.urlopen(url, timeout=30) as response:
        return response.read().decode()


@contextmanager
def repeated(work: Callable[[], object], every_s: float) -> Iterator[None]:
    def loop() -> None:
        while not ended.wait(every_s):
            work()

    ended, thread = threading.Event(), threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


if __name__ == "__main__":
    main()
