"""The records that the trainer publishes, each under its channel's number: `models`, and `findings` for people."""

import cramjam
from confluent_kafka import Message

from engine.core.arrays import Arrays, packed, unpacked
from engine.core.learning.personal.channel_trainer import Trained
from engine.core.learning.personal.findings import Findings, Summary
from engine.core.learning.personal.model import Model
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.formats import FindingsHeader, IgnoredAttributes, ModelHeader, Training, pack, unpack
from engine.kafka.reader import read_all, read_last, read_latest
from engine.kafka.writer import Records

MODELS = Partition("models")
_TRAINING, _IGNORED = b"training", "ignored"


def records(trained: Trained) -> list[Records]:
    """What a channel no longer has is deleted."""
    model = pack(ModelHeader(), _compressed(trained.model.dump())) if trained.model else None
    found = trained.findings and pack(
        FindingsHeader(trained.findings.summary), _compressed(trained.findings.arrays)
    )
    return [
        Records(topic, [value], [str(trained.channel)])
        for topic, value in (("models", model), ("findings", found))
    ]


def training_record(training: Training, receipts: list[Message]) -> Records:
    """It ends each of the trainer's transactions, so it is always the topic's last record."""
    return Records("models", [pack(training)], [_TRAINING], receipts=receipts)


def ignored_record(names: list[str]) -> Records:
    return Records("findings", [pack(IgnoredAttributes(names))], [_IGNORED])


def models_of(latest: dict[bytes | None, bytes | None]) -> dict[int, Model | None]:
    """By channel number, given the latest value of each key."""
    return {
        int(key): Model.load(_arrays(unpack(ModelHeader, value)[1])) if value else None
        for key, value in latest.items()
        if key and key != _TRAINING
    }


def read_training(cluster: Cluster) -> Training:
    last = read_last(cluster, MODELS)
    return unpack(Training, last.value() or b"")[0] if last else Training()


def read_findings(cluster: Cluster) -> dict[int, Findings]:
    latest = read_latest(cluster, "findings")
    found = {key: unpack(FindingsHeader, value) for key, value in latest.items() if value and key != _IGNORED}
    return {int(key): Findings(header.summary, _arrays(body)) for key, (header, body) in found.items()}


def read_overview(cluster: Cluster, since_ms: int) -> tuple[dict[int, Summary], list[str]]:
    """Each channel's summary, and the attributes that deciders have lately seen without any predictor among them."""
    summaries, ignored = dict[int, Summary](), list[str]()
    for message in read_all(cluster, "findings"):
        key, value = (message.key() or b"").decode(), message.value()
        if key == _IGNORED:
            ignored = (
                unpack(IgnoredAttributes, value or b"")[0].names if message.timestamp()[1] > since_ms else []
            )
        elif value:
            summaries[int(key)] = unpack(FindingsHeader, value)[0].summary
        else:
            summaries.pop(int(key), None)
    return summaries, ignored


def _compressed(arrays: Arrays) -> bytes:
    return bytes(cramjam.zstd.compress(packed(arrays), level=1))


def _arrays(body: memoryview) -> Arrays:
    return unpacked(bytes(cramjam.zstd.decompress(bytes(body))))
