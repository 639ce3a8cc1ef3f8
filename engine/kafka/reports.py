"""The `progress` topic: the latest report, and in front of it the lifts of as many channels as there are."""

from collections.abc import Sequence

from confluent_kafka import Message
from msgspec.structs import replace

from engine.core.evaluation.lift import Lift
from engine.kafka.cluster import Cluster
from engine.kafka.formats import Lifts, Report, pack, unpack
from engine.kafka.reader import Reader, read_last
from engine.kafka.writer import Records

_KEY = b"report"
_PAGE_CHANNELS = 300
"""Even with the longest names, this many stay under the 1 MB that a record may have."""


def records(report: Report, lifts: dict[str, Lift]) -> Records:
    """To be written in one transaction."""
    items = list(lifts.items())
    first, *pages = (
        dict(items[at : at + _PAGE_CHANNELS]) for at in range(0, len(items) or 1, _PAGE_CHANNELS)
    )
    values = [
        *(pack(Lifts(page)) for page in pages),
        pack(replace(report, lifts=first, lift_pages=len(pages))),
    ]
    return Records("progress", values, [*(b"lifts/%d" % number for number in range(len(pages))), _KEY])


def latest_of(messages: Sequence[Message]) -> Report | None:
    last = next((message for message in reversed(messages) if message.key() == _KEY), None)
    return unpack(Report, last.value() or b"")[0] if last else None


def read(cluster: Cluster, *, all_lifts: bool = False) -> Report | None:
    [partition] = cluster.partitions("progress")
    if not (last := read_last(cluster, partition)) or not (report := latest_of([last])):
        return None
    if all_lifts and report.lift_pages:
        end = last.offset() or 0
        with Reader(cluster, {partition: end - report.lift_pages}) as reader:
            for messages in reader.until({partition: end}):
                for page in (message for message in messages if (message.offset() or 0) < end):
                    report.lifts |= unpack(Lifts, page.value() or b"")[0].lifts
    return report
