"""Runs the engine and its peers on one local broker, checks every answer, and prints the figures."""

import argparse
import json
import os
import platform
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from benchmarks import (
    campaign,
    count,
    decide,
    embedded,
    features,
    latency,
    opt_outs,
    peers,
    personal_loop,
    recovery,
    remembering,
    starting,
    wide,
)
from benchmarks.harness import Bench, Row, WrongAnswer
from engine.broker import Broker
from engine.errors import EngineError

CASES = {
    case.__name__: case
    for case in (
        count.count,
        count.large,
        decide.decide,
        personal_loop.personal,
        latency.latency,
        latency.freshness,
        recovery.rebuild,
        recovery.growth,
        remembering.remembered,
        opt_outs.opt_outs,
        opt_outs.suppression,
        wide.events,
        wide.requests,
        wide.lone,
        wide.quiet,
        features.features,
        starting.start,
        campaign.campaign,
        embedded.embedded,
        recovery.failover,  # last, since it restarts the broker
    )
}
_PROMPT_DELETION = {"log.segment.delete.delay.ms": 0, "log.retention.check.interval.ms": 5_000}


def main() -> int:
    options, rows, failures = _options(), [], {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peers and the files go too
    progress = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with (
        tempfile.TemporaryDirectory(prefix="benchmarks-") as folder,
        Broker(Path(folder, "broker"), settings=_PROMPT_DELETION, notify=progress.print) as broker,
    ):
        bench = Bench(broker, Path(folder), options.scale, options.peers, shlex.split(options.engine))
        for name in options.cases or CASES:
            try:
                for row in CASES[name](bench):
                    rows.append(row)
                    progress.print(*_cells(row), sep="  ", style="dim")
            except (WrongAnswer, TimeoutError, EngineError, ModuleNotFoundError) as error:
                failures[name] = str(error)
                progress.print(f"{name} failed: {error}", style="red")

    table = Table("Work", "Who", Column("Figure", justify="right"), "Unit", "Ratio", box=None)
    for row in rows:
        table.add_row(*_cells(row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
    if options.json:
        machine = {
            "platform": platform.platform(),
            "python": platform.python_version(),
            "cores": os.cpu_count(),
        }
        figures = [row._asdict() for row in rows]
        report = {"scale": options.scale, "machine": machine, "rows": figures, "failures": failures}
        options.json.write_text(json.dumps(report, indent=1))
    return 1 if failures else 0


def _options() -> argparse.Namespace:
    cases = "".join(f"\n  {name:10} {case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"cases:{cases}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full size, such as 0.05")
    parser.add_argument(
        "--peers", nargs="*", choices=peers.NAMES, default=peers.NAMES, help="default: all; no names: none"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument(
        "--engine",
        default=shlex.join([sys.executable, "-m", "engine"]),
        metavar="COMMAND",
        help="how to start the engine, for example under a profiler",
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is called {unknown.pop()}; the cases are {', '.join(CASES)}")
    return options


def _cells(row: Row) -> tuple[str, ...]:
    figure = f"{row.value:,.0f}" if row.value >= 100 else f"{row.value:.3g}"
    ratio = f"{row.value / row.base:.2f}x {row.base_name}" if row.base else ""
    return row.work, row.who, figure, row.unit, ratio


if __name__ == "__main__":
    sys.exit(main())
