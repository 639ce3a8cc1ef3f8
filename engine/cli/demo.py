"""`engine demo`."""

import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from engine.cli.options import connected

if TYPE_CHECKING:
    from engine.config import Config


@connected
def demo(
    config: Config,
    seconds: Annotated[
        float | None, Option(min=1, help="End after this long.", show_default="at Ctrl-C")
    ] = None,
    http_port: Annotated[int | None, Option(help="The dashboard's port.", show_default="a free one")] = None,
    policy: Annotated[str | None, Option(help="adaptive, thompson, epsilon-greedy or random.")] = None,
    traffic_only: Annotated[
        bool, Option("--traffic-only", help="Start nothing: send the customers to a running engine.")
    ] = False,
) -> None:
    """Watch the engine learn: a local Kafka, a worker and simulated customers, all gone when it ends.

    The customers differ, and each segment finds its own offer.
    With `--bootstrap-server` it uses that Kafka instead, under the prefix `demo` unless you give one.
    """
    from rich.console import Console

    from engine.broker import Broker, free_port
    from engine.client import Client
    from engine.core.catalogue.settings import Settings
    from engine.demo import show
    from engine.worker.local import LocalWorker

    Settings().changed(config.shared)  # refuses a bad setting before anything is started
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console, address = Console(highlight=False), config.bootstrap_server
    prefix = config.prefix if traffic_only or "prefix" in config.model_fields_set else "demo"
    with ExitStack() as started:
        if not traffic_only:
            folder = Path(started.enter_context(tempfile.TemporaryDirectory(prefix="engine-demo-")))
            if "bootstrap_server" not in config.model_fields_set:
                console.print("Starting Apache Kafka...")
                broker = Broker(folder / "kafka", notify=console.print)
                started.callback(broker.kill)
                address = broker.start().address
            console.print("Starting a worker...")
            port = config.http_port or free_port()
            settings: dict[str, Any] = {
                "control_share": 0.05,
                "predictors": "all",
                **config.shared,
                "kafka": config.kafka,
                "http_port": port,
            }
            worker = LocalWorker(address, prefix, folder / "worker", **settings)
            started.callback(worker.stop)
            worker.start()
            console.print(f"Dashboard: http://127.0.0.1:{port}/")
            console.print(
                f"Decisions: engine tail decisions --bootstrap-server {address} --prefix {prefix}",
                soft_wrap=True,
            )
        client = started.enter_context(Client(address, prefix=prefix, kafka=config.kafka))
        show.run(client, console, seconds, flags=f"--bootstrap-server {address} --prefix {prefix}")
