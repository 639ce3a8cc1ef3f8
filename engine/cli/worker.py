"""`engine worker`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from engine.cli.options import connected

if TYPE_CHECKING:
    from engine.config import Config


def _shared(text: str) -> Any:
    return Option(
        help=text,
        rich_help_panel="Shared settings: the first worker sets them, `engine configure` changes them",
    )


def _new_topics(text: str, default: str) -> Any:
    return Option(help=text, show_default=default, rich_help_panel="When topics are created")


Partitions = Annotated[int | None, _new_topics("Partitions of the input and output topics.", "4")]
JournalPartitions = Annotated[int | None, _new_topics("The most workers that can share the counting.", "4")]
ReplicationFactor = Annotated[int | None, _new_topics("Copies of each partition.", "3, or every broker")]


@connected
def worker(
    config: Config,
    data_dir: Annotated[
        Path | None, Option(help="This worker's own folder.", show_default="engine-data")
    ] = None,
    role: Annotated[
        list[str] | None,
        Option(help="Run only this role: learn, train, decide or outbound. Repeatable.", show_default="all"),
    ] = None,
    http_port: Annotated[
        int | None, Option(help="Serve the HTTP API, dashboard, health and metrics here.")
    ] = None,
    http_host: Annotated[
        str | None, Option(help="Beyond loopback, ENGINE_HTTP_TOKEN must be set.", show_default="127.0.0.1")
    ] = None,
    log_level: Annotated[
        str | None, Option(help="debug, info, warning or error.", show_default="info")
    ] = None,
    learn_every_ms: Annotated[
        int | None,
        Option(help="How long steady events are gathered before they are counted.", show_default="1000"),
    ] = None,
    policy: Annotated[
        str | None, _shared("adaptive (the default), thompson, epsilon-greedy or random.")
    ] = None,
    sampler: Annotated[
        str | None, _shared("How requests' scores are sampled: scaled (the default) or shifted.")
    ] = None,
    grace: Annotated[
        str | None, _shared("How long an id is remembered beyond its window; 4d by default.")
    ] = None,
    partitions: Partitions = None,
    journal_partitions: JournalPartitions = None,
    replication_factor: ReplicationFactor = None,
    broker_patched: Annotated[
        bool | None,
        Option("--broker-patched", help="Run on a Kafka 4.3 or 4.4 that has the fix for KAFKA-20734."),
    ] = None,
    stop_with_stdin: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run the agents that learn and decide. Start more workers, each with its own folder, to scale out.

    Every flag is also a variable (`ENGINE_DATA_DIR`) and a key of the `--config` file (`data_dir`).
    """
    from engine.worker.supervisor import run

    raise Exit(run(config, stop_with_stdin))
