"""What the runner of the `decide` role tells the worker's watchdog."""

import os
from concurrent.futures import ThreadPoolExecutor

from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from engine import Client
from engine.kafka import topics
from engine.kafka.view import OPT_OUTS
from engine.runtime.agent import Agent
from engine.runtime.follower import Follower
from engine.runtime.loop_runner import LoopRunner

UPLOAD = 20_000


class Idle(Agent):
    transactional_id = "decide-{}"

    def __init__(self, partition):
        self.partition = partition

    def handle(self, batch):
        return iter(())


def test_reading_a_long_upload_of_opt_outs_counts_as_progress(engine_broker):
    """Or a worker would take itself for stuck, and exit, whenever an upload took it 90 s to read."""
    until = Retrying(retry=retry_if_not_result(bool), stop=stop_after_delay(120), wait=wait_fixed(0.05))
    with Client(engine_broker, prefix=f"loop-{os.urandom(4).hex()}") as client, ThreadPoolExecutor() as pool:
        topics.create_missing(client.cluster, topics.Layout(1, 1))
        client.cluster.pin(topics.ALL)
        view, steps = Follower(client.cluster, learned=[OPT_OUTS.topic]), []
        runner = LoopRunner(view, "decide", "requests", Idle)
        running = pool.submit(runner.run)
        try:
            until(runner.statuses)
            view.on_news = lambda: steps.append(runner.statuses()[0].step)
            client.suppress([{"customer_id": number} for number in range(UPLOAD)])
            until(lambda: view.suppressions and all(view.suppressions.may_concern(map(str, range(UPLOAD)))))
        finally:
            runner.stop()
        running.result()
        view.close()
    assert len(steps) > 5 and len(set(steps)) == len(steps)
