"""Personal decisions through Kafka, with all that is then learned from them."""

import json
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from benchmarks import decide, peers
from benchmarks.harness import ENGINE, Bench, Contender, Row, RunningEngine, WrongAnswer
from benchmarks.personal_speed import customers, likes
from benchmarks.traffic import catalogue, requests, ruled_attributes, ruled_catalogue
from engine.kafka.reader import Reader

REQUESTS, ACTIONS, ATTRIBUTES = 600_000, 100, 20
UNIT = "requests / CPU-s"

_ROUND = 20_000
"""So many requests are decided before their offers are shown and answered."""
_PEER_SHARE = 1 / 10


def personal(bench: Bench) -> Iterator[Row]:
    """20 attributes, 100 actions with rules, and learning, against Quix Streams with Vowpal Wabbit."""
    count, rng, actions = bench.scaled(REQUESTS), np.random.default_rng(0), ruled_catalogue(ACTIONS)
    people = [
        own | ruled_attributes(number) for number, own in enumerate(customers(50_000, ATTRIBUTES - 2, rng))
    ]
    with decide.taught_engine(bench, catalogue(ACTIONS)) as engine:
        deciding = decide.rate(engine, count, ACTIONS)
    with bench.engine() as engine:
        engine.client.put_actions(catalogue(ACTIONS))
        plain, _ = _rate(engine, count, people, described=False)
    with bench.engine(predictors="all") as engine:
        engine.client.put_actions(actions)
        ours, liked = _rate(engine, count, people)
        if engine.client.predictors()["web"].state != "in_use":
            raise WrongAnswer("the personal model was not in use")
    yield Row("plain decisions", ENGINE, deciding, UNIT)
    yield Row("plain decisions and learning", ENGINE, plain, UNIT)
    work = "personal decisions and learning"
    yield Row(work, ENGINE, ours, UNIT, deciding, "plain decisions")
    yield Row(work, ENGINE, ours, UNIT, plain, "plain decisions and learning")
    yield Row(f"{work}: liked offers", ENGINE, 100 * liked, "%")
    if "quix" in bench.peers:
        with peers.running(bench, "quix", "personal", json.dumps(actions), "1") as quix:
            theirs, liked = _rate(quix, int(count * _PEER_SHARE), people)
        yield Row(work, "quix, vowpal-wabbit", theirs, UNIT)
        yield Row(f"{work}: liked offers", "quix, vowpal-wabbit", 100 * liked, "%")
        yield Row(work, ENGINE, ours, UNIT, theirs, "quix, vowpal-wabbit")


def _rate(
    contender: Contender, count: int, people: list[dict], *, described: bool = True
) -> tuple[float, float]:
    """Requests a CPU-second, after a fifth as many to learn from; and the share of offers that were liked."""
    first = count // 5
    asked = list(requests(0, first + count, [{"attributes": own} for own in people] if described else None))
    asked = (record for chunk in asked for record in chunk)
    with Reader.of(contender.cluster, "decisions", from_start=True) as reader:
        _serve(contender, reader, list(islice(asked, first)), people, described)
        rest = list(asked)
        with contender.measured() as usage:
            liked = _serve(contender, reader, rest, people, described)
    decide.check_one_each(contender, first + count)
    return count / usage.cpu_s, liked / count


def _serve(contender: Contender, reader: Reader, asked: list, people: list[dict], ruled: bool) -> int:
    """Ask, show and answer, and wait until all is learned. Returns how many offers were liked."""
    producer, liked = contender.producer(), 0
    ours, luck = isinstance(contender, RunningEngine), cycle(np.random.default_rng(1).random(99_991).tolist())
    for start in range(0, len(asked), _ROUND):
        contender.send(producer, [part := asked[start : start + _ROUND]])
        decisions, events = [], []
        while len(decisions) < len(part):
            contender.check_alive()
            decisions += [decide.read_decision(message.value()) for message in reader.poll(0.1)]
        for decision in decisions:
            person, [offer] = people[decision.number % len(people)], decision.actions
            action = int(offer.action_id.removeprefix("offer-"))
            if ruled and (person["age"] < 18 + action % 40 or person["region"] == "abcd"[action % 4]):
                raise WrongAnswer(f"{decision.request_id} got an action that its rules forbid")
            liked += likes(person, action)
            won = next(luck) < (0.1 if likes(person, action) else 0.02)
            ids = f'"request_id":"{decision.request_id}","customer_id":"{decision.customer_id}"'
            ids += f',"action_id":"{offer.action_id}"'
            key, answer = decision.customer_id.encode(), f'{{{ids},"outcome":"positive"}}'.encode()
            # The peer is spared the join: it gets one record for each offer, which has the outcome.
            if ours or not won:
                events.append(("impressions", key, f"{{{ids}}}".encode()))
            if won:
                events.append(("responses", key, answer))
        contender.send(producer, [events], None if ours else "requests")
    contender.sync() if ours else decide.await_answers(contender)
    return liked
