"""Callers who hold connections, or do not read their answers."""

import asyncio
import json
import os
import socket
import sys
from contextlib import ExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
import uvloop
from aiohttp import web
from web_site import Site, request

from engine.runtime import descriptors
from engine.web.http import limits
from engine.web.http.connections import Connections
from engine.worker.local import LocalWorker

LARGE = 12_000_000
"""More than the system's own buffers take."""


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def post(path, length):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {length}\r\n\r\n".encode()


class Small:
    """The server alone, with a handler that shows what it was asked."""

    def __init__(self):
        self.answers, self.calls, self.callers, self.release = [], [], [], asyncio.Event()

    async def handle(self, call):
        self.calls.append(call.path)
        await call.read()
        if call.path == "/wait":
            await self.release.wait()
        self.answers.append(web.Response(body=bytes(LARGE if call.path == "/large" else 1)))
        return self.answers[-1]

    async def send(self, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.callers.append(writer)
        writer.write(data)
        return reader


@asynccontextmanager
async def serving(most=100):
    small, listener = Small(), socket.create_server(("127.0.0.1", 0))
    small.port, small.server = listener.getsockname()[1], Connections(small.handle, most)
    runner = web.ServerRunner(small.server, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    try:
        async with asyncio.timeout(60):
            yield small
    finally:
        for caller in small.callers:
            caller.close()
        await runner.cleanup()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def status_of(reader):
    """Of the next answer, or `None` if the connection ends before all of it has come."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        return int(head.split()[1])
    return None


def test_unread_answers_give_way_oldest_first_and_read_ones_are_not_kept(monkeypatch):
    monkeypatch.setattr(limits, "UNSENT_BYTES", 2 * LARGE - 1)

    async def scenario():
        async with serving() as small:
            readers = []
            for _ in range(3):
                readers.append(await small.send(get("/large") * 3))
                await until(lambda: len(small.answers) >= len(readers))
            assert [await status_of(reader) for reader in readers[:2]] == [None, None]
            assert len(small.calls) == 3  # no pipelined call starts behind an unread answer
            assert [await status_of(readers[2]) for _ in range(3)] == [200] * 3
            await until(lambda: not any(answer.body for answer in small.answers))
            assert len(small.calls) == 5

    uvloop.run(scenario())


def test_a_caller_who_stops_reading_is_dropped(monkeypatch):
    monkeypatch.setattr(limits, "READ_S", 0.05)

    async def scenario():
        async with serving() as small:
            reader = await small.send(get("/large"))
            await until(lambda: small.answers and not small.server.connections)
            assert await status_of(reader) is None

    uvloop.run(scenario())


@pytest.mark.parametrize("sent", [b"", get("/"), get("/")[:-2], post("/", 10) + b"1"])
def test_connections_that_keep_the_server_waiting_give_way_but_calls_at_work_do_not(sent):
    async def scenario():
        async with serving(most=40) as small:
            working = await small.send(get("/wait"))
            await until(lambda: small.calls)
            for _ in range(100):
                await small.send(sent)
            assert [await status_of(await small.send(get(path))) for path in ("/healthz", "/")] == [200, 200]
            await until(lambda: len(small.server.connections) <= 40)
            small.release.set()
            assert await status_of(working) == 200

    uvloop.run(scenario())


def test_calls_at_work_leave_a_place_for_probes():
    async def scenario():
        async with serving(most=40) as small:
            working = [await small.send(get("/wait")) for _ in range(8)]
            await until(lambda: len(small.calls) == 8)
            assert {await status_of(await small.send(get("/wait"))) for _ in range(50)} == {429}
            assert await status_of(await small.send(get("/healthz"))) == 200
            small.release.set()
            assert {await status_of(reader) for reader in working} == {200}

    uvloop.run(scenario())


def test_a_worker_serves_through_more_idle_connections_than_it_has_descriptors(engine_broker, tmp_path):
    descriptors.raise_limit()  # this process holds the other ends
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", sys.executable, "-m", "engine"]
    settings = {"role": "decide", "http_port": 0, "partitions": 1, "journal_partitions": 1}
    worker = LocalWorker(
        engine_broker, f"idle-{os.urandom(4).hex()}", tmp_path / "worker", command=limited, **settings
    )
    with worker, ExitStack() as stack:
        url = worker.url
        for number in range(1_100):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
            caller.sendall(b"GET / HT" * (number % 2))
        for path, expected in (("healthz", {"alive": True}), ("v1/actions", [])):
            with urlopen(f"{url}/{path}", timeout=30) as answer:
                assert json.load(answer) == expected


def test_calls_for_large_answers_are_refused_before_anything_is_recorded(engine_broker, tmp_path):
    with Site(engine_broker, tmp_path, role="decide") as site, ExitStack() as stack:
        inbound = site.new_channel(metadata={"text": "x" * 30_000})
        ownerless = site.new_channel("outbound")
        asked = [request(inbound, number) for number in range(750)]
        held = json.dumps([request(ownerless), *asked]).encode()
        for _ in range(5):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            caller.sendall(post("/v1/decide", len(held)) + held)
        statuses = []
        site.wait_for(lambda: statuses.append(site.post("/v1/decide", asked).status) or statuses[-1] == 429)
        assert site.post("/v1/decide", asked[0]).status == 200
        assert site.metric("engine_decisions_total") == 750 * statuses.count(200) + 1
