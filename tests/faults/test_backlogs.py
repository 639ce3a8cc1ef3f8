"""Time comes from the log: backlogs, old events, and ids that have expired."""

import shutil

from outside import consume, event, now_ms, produce, producer
from rig import ACTIONS, Rig

YEAR_MS = 365 * 86_400_000


def test_a_backlog_on_one_topic_outlasts_the_memory_and_orphans_nothing(engine_broker, tmp_path):
    """An open transaction holds the impressions back for several times the window and grace."""
    with Rig(engine_broker, tmp_path, window="1s", grace="1s") as rig:
        rig.worker("one")
        held, time_ms = producer(rig, transactional_id=rig.topic("held")), now_ms()
        events = [event(number, ACTIONS[number % 8], time=time_ms) for number in range(5_000)]
        held.init_transactions(30)
        held.begin_transaction()
        produce(rig, "impressions", events, held)
        produce(rig, "responses", [seen | {"outcome": "positive"} for seen in events[::3]])
        sent_ms = now_ms()
        rig.wait_for(
            lambda: (report := rig.client.progress()) and report.time_ms > sent_ms + 6_000, "time to pass"
        )
        assert rig.client.progress().watermark_ms <= sent_ms
        held.commit_transaction(30)
        rig.audit()
        assert sum(belief.orphans for belief in rig.client.beliefs().values()) == 0


def test_a_year_of_impressions_and_then_its_responses(engine_broker, tmp_path):
    with Rig(engine_broker, tmp_path) as rig:
        rig.worker("one")
        start = now_ms() - YEAR_MS - 86_400_000
        events = [event(n, ACTIONS[n % 8], time=start + n * YEAR_MS // 20_000) for n in range(20_000)]
        produce(rig, "impressions", events)
        rig.keeps_working()
        delays_ms = [5, 3_600_000, 3_600_001]
        answers = [
            seen | {"outcome": "positive", "time": seen["time"] + delays_ms[n % 3]}
            for n, seen in enumerate(events)
        ]
        produce(rig, "responses", answers[::-7])
        rig.audit()


def test_an_empty_disk_after_ids_have_expired_and_the_logs_were_trimmed(engine_broker, tmp_path):
    with Rig(engine_broker, tmp_path, window="1s", grace="8s") as rig:
        worker, cluster = rig.worker("one"), rig.client.cluster
        rig.start_traffic()
        logs = cluster.partitions("journal", "entries")
        rig.wait_for(lambda: all(cluster.offsets(logs, "start").values()), "the logs to be trimmed")
        worker.kill()
        shutil.rmtree(worker.data_dir)
        worker.start()
        assert worker.events("beliefs_restored") and not worker.events("store_damaged")
        rig.keeps_working()
        rig.audit()


def test_budgets_outlive_the_trimmed_outbound_log(engine_broker, tmp_path):
    with Rig(engine_broker, tmp_path) as rig:
        worker, client = rig.worker("one", role=["decide", "outbound"]), rig.client
        client.configure(repeat_memory="1s", contact_limit="none")

        def scarce_offers(run):
            asked = [{"request_id": run, "customer_id": number, "channel": "email"} for number in range(100)]
            return sum(decision.actions[0].action_id == "scarce" for decision in client.decide(asked))

        assert scarce_offers("first") == 100
        log = client.cluster.partitions("commitments")
        rig.wait_for(lambda: any(client.cluster.offsets(log, "start").values()), "the log to be trimmed")
        worker.stop()
        shutil.rmtree(worker.data_dir)
        worker.start()
        assert scarce_offers("first") == 50


def test_input_that_retention_deleted_is_named(engine_broker, tmp_path):
    with Rig(engine_broker, tmp_path) as rig:
        events = [event(number, ACTIONS[0]) for number in range(10)]
        produce(rig, "impressions", events, partition=0)
        produce(rig, "responses", [events[-1] | {"outcome": "positive"}])
        rig.client.cluster.trim(rig.client.cluster.partitions("impressions")[0], 4)
        worker = rig.worker("one")
        rig.audit()
        [letter] = consume(rig, "dead-letters")
        assert dict(letter.headers())["reason"] == b"input_lost"
        assert "offsets 0 to 3" in worker.events("input_lost")[0]["detail"]
