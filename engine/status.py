"""Whether all is well, judged from Kafka alone, so that it works with no worker running."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from msgspec import Struct

from engine import clock
from engine.client import Client, lag_of
from engine.config import Role
from engine.core.catalogue import Catalogue, contact_limits
from engine.core.catalogue.settings import Settings
from engine.core.counting.intake import KINDS
from engine.core.counting.unlearned import LooseResponses, Responses
from engine.core.learning.maturity import reach_cap
from engine.core.messages import Belief
from engine.core.messages.times import DAY_MS, duration_ms
from engine.kafka import dead_letters, direct, models, topics
from engine.kafka.cluster import Cluster, explained

REFUSALS_MS = 5 * 60_000
"""For how long a refused message is warned of."""
_STALE_MS = 60_000
_RECENT_LETTERS = 10_000
_MISSING_RESPONSES = 20
_SILENT_IMPRESSIONS = 1_000
_SILENCE_MS = 15 * 60_000
_SLOW_MATURITY_DAYS = 60
_IGNORED_MS, _SUSPICIOUS_AUC = DAY_MS, 0.9
_UNLEARNED_SHARE, _UNLEARNED_RESPONSES = 0.1, 20


class Finding(Struct, frozen=True):
    code: str
    detail: str


class Status(Struct):
    """`problems` need an operator now; `warnings` deserve a look."""

    ok: bool
    problems: list[Finding]
    warnings: list[Finding]
    workers: dict[str, int]
    lag: dict[str, int]
    beliefs_age_ms: int | None
    actions: dict[str, int]
    counts: dict[str, int]
    dead_letters: dict[str, int]
    """By reason, among the latest 10,000."""
    older_dead_letters: int
    """Roughly how many more Kafka holds: some offsets are transactions' markers."""
    settings: Settings
    without_request_id: dict[str, int]
    """Such responses: those `attributed` to an impression, and the `unprompted` rest."""


def status(client: Client) -> Status:
    cluster, now_ms = client.cluster, clock.now_ms()
    with explained():
        report, beliefs, catalogue = client.progress(), client.beliefs(), client.catalogue()
        ends = cluster.offsets(cluster.partitions(*KINDS, "requests"), "stable")
        requests = [partition for partition in ends if partition.topic == "requests"]
        decided = cluster.committed("decide", requests, stable=False)
        lag = dict.fromkeys(KINDS, 0) | lag_of(report, ends)
        lag["requests"] = sum(max(ends[partition] - decided[partition], 0) for partition in requests)
        workers = direct.members(cluster, get_args(Role))
        latest = [
            own._replace(key=None, value=None) for own in dead_letters.read(cluster, last=_RECENT_LETTERS)
        ]
        older_letters, lately = _dead_letter_offsets(cluster, now_ms)
        letters = Counter(letter.reason for letter in latest)
        age_ms = max(now_ms - report.watermark_ms, 0) if report and report.watermark_ms else None

        problems = [
            Finding("topic_setting", f"{cluster.name(f.topic)} {f.detail}") for f in topics.faults(cluster)
        ]
        needed = [role for role in workers if role != "train" or catalogue.predictors]
        if absent := [role for role in needed if not workers[role]]:
            problems.append(
                Finding("no_worker", f"no worker runs {', '.join(absent)}: start `engine worker`")
            )
        elif age_ms is not None and age_ms > _STALE_MS:
            problems.append(Finding("behind", f"the beliefs are {age_ms // 1000:,} s behind the clock"))
        problems += _hanging(cluster, now_ms)
        warnings = [*_silence(cluster, catalogue, now_ms), *_retention(cluster)]
        warnings += _personal(cluster, catalogue, now_ms)
    warnings += _unlearned(report.recent if report else Responses(), catalogue.settings)
    warnings += _idle_limits(catalogue)
    warnings += _slow_maturity(catalogue, beliefs, now_ms)
    if lately and latest:
        detail = (
            f"about {lately:,} messages were refused in the last 5 minutes. The latest: {latest[-1].detail}"
        )
        warnings.append(Finding("dead_letters", detail))
    if refused := sum(letter.topic == cluster.name("suppressions") for letter in latest):
        detail = f"{refused:,} opt-outs were refused, and stop nothing: see `engine dead-letters`, and send them again"
        warnings.append(Finding("refused_opt_outs", detail))
    if letters["input_lost"]:
        warnings.append(
            Finding("input_lost", "input was deleted before it was read: see `engine dead-letters`")
        )

    actions = Counter(action.status for action in catalogue.actions)
    names = ("impressions", "positives", "negatives", "pending", "late", "early", "orphans")
    counts = {name: sum(getattr(belief, name) for belief in beliefs.values()) for name in names}
    loose = (report.loose if report else LooseResponses())._asdict()
    return Status(
        ok=not problems,
        problems=problems,
        warnings=warnings,
        workers=workers,
        lag=lag,
        beliefs_age_ms=age_ms,
        actions=actions,
        counts=counts,
        dead_letters=letters,
        older_dead_letters=older_letters,
        settings=catalogue.settings,
        without_request_id=loose,
    )


def _dead_letter_offsets(cluster: Cluster, now_ms: int) -> tuple[int, int]:
    """How many lie before those that are read, and how many are recent."""
    partitions = cluster.partitions("dead-letters")
    starts, ends = (cluster.offsets(partitions, edge) for edge in ("start", "end"))
    recent = cluster.offsets_since(partitions, now_ms - REFUSALS_MS)
    older = sum(max(ends[own] - starts[own] - _RECENT_LETTERS, 0) for own in partitions)
    return older, sum(ends[own] - recent[own] for own in partitions)


def _hanging(cluster: Cluster, now_ms: int) -> Iterator[Finding]:
    partitions = [
        partition for topic in cluster.describe(topics.ALL).values() for partition in topic.partitions
    ]
    stable, ends = cluster.offsets(partitions, "stable"), cluster.offsets(partitions, "end")
    held = [partition for partition in partitions if stable[partition] < ends[partition]]
    for partition, recent in cluster.offsets_since(held, now_ms - _STALE_MS).items():
        if stable[partition] < recent:
            where = f"{cluster.name(str(partition))} at offset {stable[partition]}"
            yield Finding(
                "hanging_transaction", f"a transaction has held up readers of {where} for over a minute"
            )


def _silence(cluster: Cluster, catalogue: Catalogue, now_ms: int) -> Iterator[Finding]:
    """Enough impressions since the last response, and long enough ago, that some should have been answered."""
    if not catalogue.actions:
        return
    last_ms, shown = cluster.last_arrival_ms("responses"), cluster.partitions("impressions")
    patience_ms = min(_SILENCE_MS, int(catalogue.columns.window_ms.min()))
    before = sum(cluster.offsets_since(shown, (last_ms or 0) + 1).values())
    unanswered = sum(cluster.offsets_since(shown, now_ms - patience_ms).values()) - before
    responses = sum(cluster.offsets(cluster.partitions("responses"), "end").values())
    if unanswered >= (_MISSING_RESPONSES * max(before / responses, 1) if responses else _SILENT_IMPRESSIONS):
        since = (
            f"since the last response, {(now_ms - last_ms) // 1000:,} s ago" if last_ms else "and no response"
        )
        yield Finding(
            "responses_stopped", f"{unanswered:,} impressions have come {since}: check their producer"
        )


def _unlearned(recent: Responses, settings: Settings) -> Iterator[Finding]:
    causes = {
        "orphans": "have no impression: check that the three ids match, and that they come within the window "
        f"plus `grace` ({settings.grace})",
        "late": "are timed after their window: give each its own `time`, or lengthen `response_window`",
        "early": "are timed long before their impression: check what is sent as `time`",
    }
    for kind, cause in causes.items():
        count = getattr(recent, kind)
        if count >= max(_UNLEARNED_RESPONSES, _UNLEARNED_SHARE * sum(recent)):
            share = f"{count / sum(recent):.0%} of the latest {sum(recent):,} responses"
            yield Finding(f"many_{kind}", f"{share} teach nothing. They {cause}")


def _personal(cluster: Cluster, catalogue: Catalogue, now_ms: int) -> Iterator[Finding]:
    since_ms = max([now_ms - _IGNORED_MS, *catalogue.configured_ms])
    summaries, ignored = models.read_overview(cluster, since_ms)
    if ignored and not any(map(catalogue.predictors.has, ignored)) and not summaries:
        yield Finding(
            "no_predictors",
            f"requests have attributes ({', '.join(map(repr, ignored))}), but none is a predictor: to learn what each "
            "customer likes, run `engine configure predictors=all`, or name them",
        )
    for name, channel in catalogue.channels.items():
        if not (summary := summaries.get(channel.number)):
            continue
        if summary.state == "worse":
            yield Finding(
                "model_not_used",
                f"the personal model of {name!r} predicted the latest outcomes worse than no model, and is not used "
                "until it does better: check whether an attribute has changed its meaning",
            )
        for attribute in summary.attributes:
            if (attribute.auc or 0) >= _SUSPICIOUS_AUC:
                yield Finding(
                    "suspicious_predictor",
                    f"on {name!r}, {attribute.name!r} alone predicts the outcome with an AUC of {attribute.auc:.2f}: "
                    "if it is known only after the response, leave it out of `predictors`",
                )


def _idle_limits(catalogue: Catalogue) -> Iterator[Finding]:
    """The first worker's settings may name a channel before it is put, so a misspelled one is not refused."""
    outbound = set(map(str.casefold, catalogue.outbound_channels))
    for channel in contact_limits.channels_of(catalogue.settings.contact_limit):
        if channel.casefold() not in outbound:
            yield Finding(
                "idle_limit", f"`contact_limit` names {channel!r}, which is not an outbound channel"
            )


def _retention(cluster: Cluster) -> Iterator[Finding]:
    kept_ms = int(topics.configs(cluster, ["requests"])["requests"].get("retention.ms", 0))
    if not 0 <= kept_ms < 7 * DAY_MS:
        detail = (
            "keeps requests for 7 days or more: after a week without workers, they would be decided again"
        )
        yield Finding("long_retention", f"{cluster.name('requests')} {detail}")


def _slow_maturity(catalogue: Catalogue, beliefs: dict[str, Belief], now_ms: int) -> Iterator[Finding]:
    """Positives come in proportion to reach, so reach grows exponentially from its floor.

    At its pace so far, the time left is age * log(1 / reach) / log(reach / floor).
    """
    for name, belief in beliefs.items():
        slot = catalogue.slots[name]
        action, age_ms = catalogue.actions[slot], now_ms - catalogue.first_put_ms(slot)
        if (
            action.status != "active"
            or not belief.impressions
            or age_ms < duration_ms(action.response_window)
        ):
            continue
        # Count one extra positive, or an action without any would have no pace to judge by.
        floor, reach = (
            reach_cap(action, n, catalogue.settings).reach for n in (0, belief.peak_positives + 1)
        )
        if 0 < floor < reach < 1:
            days = age_ms / DAY_MS * math.log(1 / reach) / math.log(reach / floor)
            if days > _SLOW_MATURITY_DAYS:
                detail = f"at its pace, {name!r} needs about {days / 30:.0f} months to mature: raise its `min_reach`"
                yield Finding("slow_maturity", detail)
