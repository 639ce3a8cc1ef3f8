"""A week of marketing with every feature on, through each interface, at two sizes."""

import csv
import json
import random
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path
from urllib.request import Request, urlopen

from benchmarks.harness import Bench, Row, WrongAnswer
from engine import Engine
from engine.clock import now_ms

CUSTOMERS = (10_000, 100_000)
PRODUCTS, VARIANTS = 30, 4
SETTINGS = {"predictors": "all", "holdout_share": 0.05, "control_share": 0.05, "total_contact_limit": "3/7d"}

_CALL_ITEMS = 2_000
_TOWNS = ["Zürich", "São Paulo", "Kraków", "Leeds", "大阪", "Lyon", None]


def features(bench: Bench) -> Iterator[Row]:
    """Opt-outs, personal outbound decisions, sales and reports through Python, Kafka, HTTP and the command line."""
    engine = Engine(seed=1, **SETTINGS)
    yield from _weeks(bench, "Engine", engine, _Calls(engine))
    for name in ("Kafka", "HTTP", "command line"):
        with bench.engine(http_port=0, **SETTINGS) as running:
            place = ["--bootstrap-server", bench.broker.address, "--prefix", running.cluster.prefix]
            ways = {
                "Kafka": _Calls(running.client),
                "HTTP": _Http(running.worker.url),
                "command line": _Commands(bench.command, place, bench.folder),
            }
            yield from _weeks(bench, name, running.client, ways[name])


def _weeks(bench: Bench, name: str, engine, way) -> Iterator[Row]:
    """Each step's time runs until the engine has learned from it."""
    rng = random.Random(0)
    _prepare(engine, rng)
    for size in map(bench.scaled, CUSTOMERS):
        seconds: dict[str, float] = {}

        def timed(step: str, work: Callable, *given: object, seconds: dict = seconds):
            started, result = time.monotonic(), work(*given)
            engine.sync(300)
            seconds[step] = time.monotonic() - started
            return result

        customers, before = [_customer(rng) for _ in range(size)], _totals(way.report())
        leavers = {own["customer_id"] for own in customers[::10]}
        timed("opt-outs", way.send, "suppressions", [{"customer_id": own} for own in leavers])
        offers = timed("decisions", way.decide, f"week-{size}", customers)
        if len(offers) < size / 2 or leavers & {offer["customer_id"] for offer in offers}:
            raise WrongAnswer("too few customers got an offer, or one who had opted out did")
        timed("impressions", way.send, "impressions", offers)
        sales = [_sale(offer, rng) for offer in offers[::20]]
        timed("sales", way.send, "responses", sales)
        report = timed("report", way.report)
        timed("gains", way.gains)
        if _totals(report) != (before[0] + len(offers), before[1] + len(sales)):
            raise WrongAnswer(f"the report went from {before} to {_totals(report)}")
        if isinstance(way, _Commands):
            timed("customer", way.run, "customer", offers[0]["customer_id"])
            log = way.file([_logged(own, rng) for own in customers])
            timed("import history", way.run, "import", "history", log)
            timed("evaluate", way.evaluate, log)
        yield from (Row(f"{step}, {size:,} customers", name, s, "s") for step, s in seconds.items())


class _Calls:
    """`Engine` or `Client`."""

    def __init__(self, engine) -> None:
        self._engine, self.report, self.gains = engine, engine.report, engine.gains

    def send(self, topic: str, messages: list[dict]) -> None:
        method = "suppress" if topic == "suppressions" else f"record_{topic}"
        for call in batched(messages, _CALL_ITEMS, strict=False):
            getattr(self._engine, method)(call)

    def decide(self, run: str, customers: list[dict]) -> list[dict]:
        decisions = (own for call in _requests(run, customers) for own in self._engine.decide(call))
        return [_ids(d.request_id, d.customer_id, d.actions[0].action_id) for d in decisions if d.actions]


class _Http:
    def __init__(self, url: str) -> None:
        self._url, self.report, self.gains = url, partial(self._call, "report"), partial(self._call, "gains")

    def send(self, topic: str, messages: list[dict]) -> None:
        for call in batched(messages, _CALL_ITEMS, strict=False):
            self._call(topic, call)

    def decide(self, run: str, customers: list[dict]) -> list[dict]:
        decisions = (own for call in _requests(run, customers) for own in self._call("decide", call))
        return [
            _ids(own["request_id"], own["customer_id"], own["actions"][0]["action_id"])
            for own in decisions
            if own["actions"]
        ]

    def _call(self, path: str, messages: tuple | None = None):
        body = messages and json.dumps(messages).encode()
        with urlopen(Request(f"{self._url}/v1/{path}", body, {"Content-Type": "application/json"})) as answer:
            return json.load(answer)


class _Commands:
    def __init__(self, command: list[str], place: list[str], folder: Path) -> None:
        self._command, self._place, self._folder = command, place, folder
        self.gains = partial(self.run, "lift", "--money")

    def send(self, topic: str, messages: list[dict]) -> None:
        self.run("send", topic, self.file(messages))

    def decide(self, run: str, customers: list[dict]) -> list[dict]:
        out = self._folder / "offers.csv"
        self.run("campaign", self.file(customers), "--channel", "email", "--run-id", run, "--out", out)
        rows = csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines())
        return [
            _ids(row["request_id"], row["customer_id"], row["action_id"]) for row in rows if row["action_id"]
        ]

    def report(self) -> list[dict]:
        return json.loads(self.run("report", "--json"))

    def evaluate(self, log: Path) -> None:
        self._output("evaluate", log, "--attributes", "age,town,balance")

    def run(self, *words: object) -> str:
        return self._output(*words, *self._place)

    def file(self, rows: list[dict]) -> Path:
        with (path := self._folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0])
            writer.writerows(
                [";".join(v) if isinstance(v, list) else v for v in row.values()] for row in rows
            )
        return path

    def _output(self, *words: object) -> str:
        done = subprocess.run([*self._command, *map(str, words)], capture_output=True, text=True, check=False)
        if done.returncode:
            raise WrongAnswer(f"engine {words[0]} failed: {done.stderr}")
        return done.stdout


def _prepare(engine, rng: random.Random) -> None:
    """Put the catalogue, and teach the personal model that each town has its own favourites."""
    either = [{"attribute": "balance", "op": ">", "value": 500}, {"attribute": "age", "op": "<", "value": 60}]
    engine.put_products(
        {
            "product_id": f"p{n}",
            "budget": {"max": 5_000},
            "suppress": {"after_positive": "365d"},
            "eligibility": [{"attribute": "holds", "op": "not_contains", "value": f"p{n}"}, {"any": either}],
        }
        for n in range(PRODUCTS)
    )
    action = {"channel": "email", "direction": "outbound", "min_reach": 1}
    engine.put_actions(
        action | {"action_id": f"p{n}-{variant}", "product_id": f"p{n}"}
        for n in range(PRODUCTS)
        for variant in range(VARIANTS)
    )
    shown, won = [], []
    for customer in (_customer(rng) for _ in range(20_000)):
        row = _logged(customer, rng)
        ids = _ids("past", row["customer_id"], row["action_id"]) | {"time": row["time"]}
        shown.append(ids | {"attributes": _attributes(customer)})
        won += [ids | {"outcome": "positive"}] * row["outcome"]
    engine.record_impressions(shown)
    engine.record_responses(won)
    engine.sync(300)
    if engine.predictors()["email"].state != "in_use":
        raise WrongAnswer("the personal model is not in use")


def _customer(rng: random.Random) -> dict:
    return {
        "customer_id": str(uuid.UUID(int=rng.getrandbits(128))),
        "age": rng.randint(18, 90),
        "town": rng.choice(_TOWNS),
        "balance": round(rng.lognormvariate(7, 1.5), 2) if rng.random() < 0.9 else None,
        "holds": [f"p{n}" for n in rng.sample(range(PRODUCTS), rng.randint(0, 4))],
    }


def _logged(customer: dict, rng: random.Random) -> dict:
    """A row of last month's randomised test."""
    product, time_ms = rng.randrange(PRODUCTS), now_ms() - 30 * 86_400_000
    liked = _TOWNS[product % len(_TOWNS)] == customer["town"]
    shown = {"action_id": f"p{product}-{rng.randrange(VARIANTS)}", "time": time_ms}
    return customer | shown | {"outcome": int(rng.random() < (0.2 if liked else 0.02))}


def _sale(offer: dict, rng: random.Random) -> dict:
    """It has no request id."""
    product, value = offer["action_id"].partition("-")[0], round(rng.lognormvariate(4, 1), 2)
    return {"customer_id": offer["customer_id"], "product_id": product, "time": now_ms(), "value": value}


def _requests(run: str, customers: list[dict]) -> Iterator[tuple[dict, ...]]:
    requests = (
        {
            "request_id": run,
            "customer_id": own["customer_id"],
            "channel": "email",
            "attributes": _attributes(own),
        }
        for own in customers
    )
    return batched(requests, _CALL_ITEMS, strict=False)


def _attributes(customer: dict) -> dict:
    return {name: value for name, value in customer.items() if name != "customer_id"}


def _ids(request_id: str, customer_id: str, action_id: str) -> dict:
    return {"request_id": request_id, "customer_id": customer_id, "action_id": action_id}


def _totals(report: list[dict]) -> tuple[int, int]:
    return sum(row["impressions"] for row in report), sum(row["positives"] for row in report)
