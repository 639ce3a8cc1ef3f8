"""The personal model through real workers: Kafka, HTTP, files, crashes and what `status` says."""

import csv
import json
import shutil
import urllib.request

import numpy as np
import pytest
from outside import action, command
from shop import ACTIONS, AVERAGE, SEGMENTS, Shop, by_segment

from engine import Impression, Response
from engine.status import status
from engine.testing.live import LiveEngine
from engine.worker.local import LocalWorker


def warnings(engine):
    return {finding.code: finding.detail for finding in status(engine).warnings}


def decide_over_http(engine, customers):
    url = engine.worker.url
    asked = [
        {"request_id": "http", "customer_id": n, "channel": "web", "attributes": own, "explain": True}
        for n, own in enumerate(customers)
    ]
    call = urllib.request.Request(
        f"{url}/v1/decide", json.dumps(asked).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(call, timeout=60) as answer:
        return [decision["actions"][0] for decision in json.load(answer)]


def test_from_switching_it_on_to_dropping_a_predictor(engine_broker, tmp_path):
    with LiveEngine(engine_broker, tmp_path, http_port=0) as engine:
        shop = Shop(engine)
        assert "configure predictors=all" in command("predictors", on=engine).stdout
        decide_over_http(engine, shop.customers(3))
        assert "'segment', 'age'" in engine.wait_for(lambda: warnings(engine).get("no_predictors"))

        engine.configure(predictors="all")
        assert "no_predictors" not in warnings(engine)
        shop.play(3, 2_000)
        engine.wait_for(lambda: shop.matched() > 0.9)
        likers = [{"segment": segment, "age": 30} for segment in SEGMENTS]
        engine.wait_for(
            lambda: tuple(own["action_id"] for own in decide_over_http(engine, likers)) == ACTIONS
        )
        assert {own["because"][0]["attribute"] for own in decide_over_http(engine, likers)} == {"segment"}
        assert np.mean([belief.propensity for belief in engine.beliefs().values()]) == pytest.approx(
            AVERAGE, rel=0.25
        )

        overview, one = (command("predictors", *more, on=engine).stdout for more in ((), ("--action", "b")))
        assert "in use" in overview and "segment b (" in overview and "Calibration" in overview
        assert [line.split()[1] for line in one.splitlines() if line.startswith("segment")].count("b") == 1
        assert list(json.loads(command("predictors", "--json", on=engine).stdout)["web"]["attributes"])[
            :1
        ] == ["segment"]
        assert "no channel 'wbe'" in command("predictors", "--channel", "wbe", on=engine).stderr
        assert not warnings(engine)

        engine.configure(predictors="all,-segment")
        engine.sync()
        assert list(shop.report.attributes) == ["age"]
        engine.configure(predictors="none")
        engine.wait_for(lambda: not engine.predictors())


def test_deciders_keep_the_model_and_learning_goes_on_after_crashes(engine_broker, tmp_path):
    roles = ["learn", "decide", "outbound"]
    with LiveEngine(engine_broker, tmp_path, predictors="all", role=roles) as engine:
        shop, trainer = (
            Shop(engine),
            LocalWorker(engine_broker, engine.prefix, tmp_path / "trainer", role="train"),
        )
        assert "train" in {finding.code: finding.detail for finding in status(engine).problems}["no_worker"]
        with trainer:
            shop.play(2, 2_000)
            trainer.stop()  # which saves the sample
            shutil.rmtree(trainer.data_dir)
            trainer.start()
            shop.play(1, 2_000)
            assert trainer.events("sample_restored")
            trainer.kill()

            engine.worker.kill()
            shutil.rmtree(engine.worker.data_dir)
            engine.worker.start()
            assert shop.matched() > 0.9  # from its first decision, with no trainer running
            engine.record_responses(shop.show(shop.customers(2_000)))
            with pytest.raises(TimeoutError, match="role `train`"):
                engine.wait_for(
                    lambda: sum(belief.impressions for belief in engine.beliefs().values()) == 8_000
                )
                engine.sync(timeout=3)

            trainer.start()
            positives = sum(belief.positives for belief in engine.beliefs().values())
            engine.wait_for(lambda: shop.report.examples == 8_000 and shop.report.positives >= positives)
            engine.sync()
            assert shop.report.positives == sum(belief.positives for belief in engine.beliefs().values())


@pytest.mark.parametrize("engine_settings", [{"predictors": "all"}])
def test_an_imported_history_steers_the_first_campaign(live_engine, tmp_path):
    live_engine.put_actions([action(name, "email", min_reach=1) for name in ACTIONS])
    rng, history, customers = np.random.default_rng(0), tmp_path / "history.csv", tmp_path / "customers.csv"
    rows = [(n, rng.choice(ACTIONS), rng.choice(SEGMENTS)) for n in range(6_000)]
    lines = (
        f"{n},{shown},{int(rng.random() < by_segment({'segment': own}, shown))},{own}"
        for n, shown, own in rows
    )
    history.write_text("\n".join(["customer_id,action_id,outcome,Segment", *lines]))
    customers.write_text("\n".join(["customer_id;SEGMENT", *(f"{n};{SEGMENTS[n % 3]}" for n in range(600))]))

    assert command("import", "history", history, on=live_engine).returncode == 0
    assert live_engine.predictors()["email"].actions["a"].positives > 0  # tested on a part that was held out
    words = "campaign", customers, "--channel", "email", "--run-id", "first", "--out", tmp_path / "offers.csv"
    assert command(*words, on=live_engine).returncode == 0
    offers = list(csv.DictReader((tmp_path / "offers.csv").read_text("utf-8-sig").splitlines()))
    assert np.mean([own["action_id"] == ACTIONS[int(own["customer_id"]) % 3] for own in offers]) > 0.95


@pytest.mark.parametrize("engine_settings", [{"predictors": "all"}])
def test_status_warns_of_a_leak_and_of_a_model_that_is_not_used(live_engine):
    live_engine.put_actions([action("a")])

    def teach(name, clicked):
        ids = [(name, n, "a") for n in range(3_000)]
        live_engine.record_impressions(
            Impression(*own, attributes={"clicked": own[1] % 10 == 0}) for own in ids
        )
        live_engine.record_responses(Response(*own, "positive") for own in ids if clicked(own[1]))
        live_engine.sync()

    teach("leaky", lambda n: n % 10 == 0)
    assert "'clicked' alone" in live_engine.wait_for(
        lambda: warnings(live_engine).get("suspicious_predictor")
    )
    teach("mended", lambda n: n % 10 == 1)
    assert "'web'" in live_engine.wait_for(lambda: warnings(live_engine).get("model_not_used"))
