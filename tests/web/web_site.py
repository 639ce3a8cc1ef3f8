"""A running worker with its HTTP port, and a plain way to call it."""

import http.client
import json
import os
from typing import Any, NamedTuple

from engine.kafka.reader import read_all
from engine.testing.live import LiveEngine


class Answer(NamedTuple):
    status: int
    body: Any
    headers: http.client.HTTPMessage


class Site(LiveEngine):
    def __init__(self, broker, folder, **settings):
        super().__init__(broker, folder, http_port=0, **settings)
        self._find_port()

    def restart(self):
        self.worker.stop()
        self.worker.start()
        self._find_port()

    def _find_port(self):
        self.url = self.worker.url
        self.port = int(self.url.rpartition(":")[2])

    def call(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            data = json.dumps(body).encode() if isinstance(body, dict | list) else body
            connection.request(method, path, data, {"Content-Type": "application/json", **(headers or {})})
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = response.headers.get_content_type() == "application/json"
        return Answer(response.status, json.loads(text) if is_json else text, response.headers)

    def get(self, path, headers=None):
        return self.call("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.call("POST", path, body, headers)

    def new_channel(self, direction="inbound", actions=1, **fields):
        """A channel of its own for one test, with the actions CHANNEL-0, CHANNEL-1 and so on."""
        channel = f"c{os.urandom(4).hex()}"
        common = {"channel": channel, "direction": direction, "min_reach": 1, **fields}
        put = self.post("/v1/actions", [{"action_id": f"{channel}-{n}", **common} for n in range(actions)])
        assert put.body == {"accepted": actions}
        return channel

    def logged(self, channel):
        decisions = [json.loads(message.value()) for message in read_all(self.cluster, "decisions")]
        return [decision for decision in decisions if decision["channel"] == channel]

    def metric(self, name):
        lines = self.get("/metrics").body.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


def request(channel, number=0, **fields):
    return {"request_id": f"{channel}-r{number}", "customer_id": f"u{number}", "channel": channel, **fields}


def event(action_id, number=0, **fields):
    return {"request_id": f"r{number}", "customer_id": f"u{number}", "action_id": action_id, **fields}
