"""`engine topics` and `engine tail`."""

import shlex
import sys
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from engine.cli.options import Json, connected, print_json, shown
from engine.cli.worker import JournalPartitions, Partitions, ReplicationFactor
from engine.errors import BadInput

if TYPE_CHECKING:
    from confluent_kafka import Message

    from engine.config import Config


@connected
def topics(
    config: Config,
    fix: Annotated[bool, Option("--fix", help="Create missing topics and correct wrong settings.")] = False,
    partitions: Partitions = None,
    journal_partitions: JournalPartitions = None,
    replication_factor: ReplicationFactor = None,
    json: Json = False,
) -> None:
    """Print the topics that the engine needs, as commands for whoever may create them, and check those that exist.

    Exits with 1 if one is missing or wrong.
    """
    from engine.kafka import topics as layout
    from engine.kafka.cluster import Cluster, explained

    cluster = Cluster(config.bootstrap_server, config.prefix, config.kafka)
    with explained():
        left_out = layout.create_missing(cluster, config.layout) if fix else {}
        faults = layout.fix(cluster) if fix else list(layout.faults(cluster))
        wanted = layout.wanted(cluster, config.layout)
    for name, settings in left_out.items():
        print(f"{name} was created without {', '.join(settings)}, which the broker refused", file=sys.stderr)
    problems = [f"{cluster.name(fault.topic)} {fault.detail}" for fault in faults]
    if json:
        print_json({"topics": [topic._asdict() for topic in wanted], "problems": problems})
    else:
        for topic in wanted:
            words = ["kafka-topics.sh", "--bootstrap-server", cluster.address, "--create", "--if-not-exists"]
            words += ["--topic", topic.name, f"--partitions={topic.partitions}"]
            words += [f"--replication-factor={topic.replication_factor}"]
            print(shlex.join([*words, *(f"--config={name}={value}" for name, value in topic.config.items())]))
        print(*(f"# {line}" for line in problems or ["All of them exist and are set correctly."]), sep="\n")
    raise Exit(1 if faults else 0)


@connected
def tail(
    config: Config,
    topic: Annotated[str, Argument(help="Such as decisions, beliefs, reach-caps or dead-letters.")],
    from_start: Annotated[
        bool, Option("--from-start", "--from-beginning", help="Begin with the oldest.")
    ] = False,
    follow: Annotated[bool, Option(help="Wait for more; --no-follow prints what is there, and ends.")] = True,
    count: Annotated[int | None, Option("--count", "-n", min=0, help="End after this many.")] = None,
) -> None:
    """Print a topic's committed messages as they come, one JSON line each."""
    from engine.kafka.cluster import Cluster, explained
    from engine.kafka.reader import Reader, read_all
    from engine.kafka.topics import PUBLIC

    topic = topic.removeprefix(f"{config.prefix}.").lower()
    if topic not in PUBLIC:
        raise BadInput(f"unknown topic {topic!r}; the topics are {', '.join(PUBLIC)}")
    cluster = Cluster(config.bootstrap_server, config.prefix, config.kafka)
    with explained(), Reader.of(cluster, topic, from_start=from_start) as reader:

        def more() -> list[Message]:
            sys.stdout.flush()
            return reader.poll(0.5)

        messages = chain.from_iterable(iter(more, None)) if follow else read_all(cluster, topic)
        for message in islice(messages, count):
            print(_line(topic, message))


def _line(topic: str, message: Message) -> str:
    from engine.core.messages.codec import encode, unframed
    from engine.kafka.dead_letters import DeadLetter

    value = (
        encode(DeadLetter.of(message).readable()) if topic == "dead-letters" else message.value() or b"null"
    )
    # In JSON a raw line break can only be white space.
    line = unframed(value).decode(errors="replace").replace("\n", " ").replace("\r", " ")
    return shown(line) if sys.stdout.isatty() else line
