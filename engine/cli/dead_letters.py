"""`engine dead-letters`."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Option

from engine.cli.options import client_of, connected, print_json, shown
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.client import Client
    from engine.config import Config
    from engine.kafka.dead_letters import DeadLetter

_SEND_RECORDS = 10_000


@connected
def dead_letters(
    config: Config,
    reason: Annotated[str | None, Option(help="Only those with this code, such as unknown_action.")] = None,
    topic: Annotated[str | None, Option(help="Only those from this topic, such as impressions.")] = None,
    containing: Annotated[
        str | None, Option(help="Only those whose message or detail holds this text.")
    ] = None,
    resend: Annotated[
        bool,
        Option("--resend", help="Send the chosen impressions and responses again, with their first times."),
    ] = False,
    json: Annotated[bool, Option("--json", help="Print each one as a JSON line.")] = False,
) -> None:
    """List refused messages by cause, or send chosen ones again.

    After putting an action that was missing: `engine dead-letters --reason unknown_action --resend`.
    An event that is sent twice counts once, for as long as its id is remembered.
    """
    from engine.kafka.cluster import explained
    from engine.kafka.dead_letters import read

    if resend and not (reason or topic or containing):
        raise BadInput("choose what to send again with --reason, --topic or --containing")
    with client_of(config, create_topics=False) as client, explained():
        chosen = (
            letter
            for letter in read(client.cluster)
            if (reason is None or letter.reason == reason.lower())
            and (topic is None or letter.topic in (topic, client.cluster.name(topic.lower())))
            and (
                containing is None
                or containing in letter.detail
                or containing.encode() in (letter.value or b"")
            )
        )
        if resend:
            result = _resend(client, chosen)
            if json:
                print_json(result)
            else:
                print(", ".join(f"{count:,} {what}" for what, count in result.items()))
        elif json:
            for letter in chosen:
                print_json(letter.readable())
        else:
            _summarise(chosen)


def _resend(client: Client, letters: Iterator[DeadLetter]) -> dict[str, int]:
    """Only events that would now be accepted. A request has had its decision, and an old put may undo a newer."""
    from engine.core.counting.intake import KINDS, read_events
    from engine.kafka.writer import Records

    result = {"sent": 0, "still refused": 0, "not events": 0}
    while batch := list(islice(letters, _SEND_RECORDS)):
        result["not events"] += len(batch)
        for kind in KINDS:
            own = [letter for letter in batch if letter.topic == client.cluster.name(kind)]
            values, arrivals_ms = [letter.timed() for letter in own], [letter.arrival_ms for letter in own]
            good = read_events(kind, values, arrivals_ms, client.catalogue()).items.tolist()
            client.writer.send(Records(kind, [values[n] for n in good], [own[n].key for n in good]))
            result["sent"] += len(good)
            result["still refused"] += len(own) - len(good)
            result["not events"] -= len(own)
    return result


def _summarise(letters: Iterator[DeadLetter]) -> None:
    counts, latest = Counter[tuple[str, str]](), {}
    for letter in letters:
        counts[letter.reason, letter.topic] += 1
        latest[letter.reason, letter.topic] = letter.detail
    for (reason, topic), count in counts.most_common():
        print(shown(f"{count:>9,}  {reason:<16} {topic:<22} latest: {latest[reason, topic]}"))
    if not counts:
        print("No dead letters.")
