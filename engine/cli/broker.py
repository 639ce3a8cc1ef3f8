"""`engine broker`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from engine.cli.options import pairs, shown


def broker(
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1. 0 takes a free one.")] = 9092,
    data_dir: Annotated[Path, Option(help="Where topics are kept between runs.")] = Path(
        "engine-data/broker"
    ),
    setting: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A Kafka server property. Repeatable.")
    ] = None,
) -> None:
    """Run a local Apache Kafka, on loopback, until Ctrl-C.

    It needs Java 17 or later and no Docker. The first run fetches Apache's jars. One node keeps one copy of
    your data, so use it to try things and to test, and a real cluster in production.
    """
    from engine.broker import KAFKA_VERSION, Broker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = pairs(setting or [], "--setting")
    local = Broker(data_dir, port, settings, notify=lambda text: print(text, file=sys.stderr))
    with suppress(KeyboardInterrupt), local:
        print(f"Apache Kafka {KAFKA_VERSION} is ready at {local.address} (log: {shown(local.log)})")
        print(f"Next, in another terminal: engine worker --bootstrap-server {local.address}", flush=True)
        local.wait()
