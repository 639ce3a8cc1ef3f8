"""The dashboard's files and the calls that its page makes. Those are not part of the API."""

import asyncio
import time
from functools import partial
from importlib.resources import files
from typing import Any, Literal

import msgspec
from aiohttp import web
from msgspec import Struct

from engine.clock import now_ms
from engine.core.catalogue.drafts import Draft
from engine.core.messages import ActionChange, Decision, codec
from engine.core.messages.refusals import BadItem
from engine.runtime.connection import blocking
from engine.web.api.request_batch import RequestBatch
from engine.web.api.service import DecisionService
from engine.web.dashboard.channel_page import ChannelPage, Selection
from engine.web.dashboard.status_poller import StatusPoller
from engine.web.dashboard.traffic import Traffic
from engine.web.http.bodies import query_of, read_body
from engine.web.http.capacity import Capacity
from engine.web.http.problems import Problem, answer
from engine.web.http.router import Routes

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_REFRESH_MS = 1_500
_REST_PER_CPU = 30
"""Pages are told to ask less often when they are costly or many."""


class Switch(Struct):
    action_id: str
    status: Literal["active", "paused"]


class Dashboard:
    def __init__(self, service: DecisionService) -> None:
        self._service = service
        self._traffic, self._poller = Traffic(service.view), StatusPoller(service.connect)
        self._looking, self._rehearsing = (
            Capacity("looking at the dashboard", 50),
            Capacity("being explained", 4),
        )
        self._drawing = asyncio.Lock()
        self._rested_at = 0.0

    def routes(self) -> Routes:
        routes: Routes = {
            "/dashboard/state": {"GET": self._state},
            "/dashboard/switch": {"POST": self._switch},
            "/dashboard/why": {"POST": self._why},
        }
        for file in files(__package__).joinpath("static").iterdir():
            if kind := _TYPES.get(file.name.rpartition(".")[2]):
                path = "/" if file.name == "index.html" else f"/dashboard/{file.name}"
                routes[path] = {"GET": partial(_file, file.read_bytes(), kind)}
        return routes

    async def run(self) -> None:
        await asyncio.gather(self._traffic.run(), self._poller.run())

    async def _state(self, request: web.BaseRequest) -> web.Response:
        chosen, view = query_of(request, Selection), self._service.view
        self._poller.want()
        with self._looking.taken():
            async with self._drawing:
                channel, cpu_s = await self._channel(chosen)
        now = time.monotonic()
        self._rested_at = min(max(self._rested_at, now) + cpu_s * _REST_PER_CPU, now + 30)
        if (findings := self._poller.findings) and channel:
            channel["lift"] = findings.lifts.get(channel["name"])
            channel["budgets"] = [
                findings.budgets.get(row.action_id) or findings.budgets.get(row.product_id)
                for row in channel["rows"]
            ]
        return answer(
            {
                "refresh_ms": max(_REFRESH_MS, round((self._rested_at - now) * 1000)),
                "prefix": view.cluster.prefix,
                "settings": view.catalogue.settings,
                "channels": [(name, known.direction) for name, known in view.catalogue.channels.items()],
                "channel": channel,
                "status": findings and findings.status,
                "status_age_ms": findings and now_ms() - findings.time_ms,
                "failure": self._poller.failure if view.broker_up else "the Kafka broker is away",
            }
        )

    async def _channel(self, chosen: Selection) -> tuple[dict[str, Any] | None, float]:
        channels = self._service.view.catalogue.channels
        if not channels:
            return None, 0.0
        name = chosen.channel if chosen.channel in channels else next(iter(channels))
        page = ChannelPage(self._service.view, name, self._traffic.samples(chosen.span))

        def timed() -> tuple[dict[str, Any], float]:
            started = time.thread_time()
            return page.page(chosen), time.thread_time() - started

        return await blocking(timed)

    async def _switch(self, request: web.BaseRequest) -> web.Response:
        switches, _, refusals = codec.decode(Switch, [await _only_message(request)])
        if refusals:
            raise BadItem("actions", refusals)
        # Never `revive`: this page may not have seen yet that the action was retired.
        change = ActionChange(switches[0].action_id, {"status": switches[0].status})
        await self._service.change_catalogue(lambda client: client.put_actions([change]))
        return answer(switches[0])

    async def _why(self, request: web.BaseRequest) -> web.Response:
        """A decision with its exclusions, which is neither committed, logged nor counted."""
        [asked] = RequestBatch.checked([await _only_message(request)], now_ms()).requests
        asked.explain, decider = True, self._service.view.decider()
        if asked.channel not in decider.catalogue.outbound_channels:
            return answer(decider.decide([asked], now_ms())[0])
        with self._rehearsing.taken():
            async with self._service.through_kafka():
                return answer(await blocking(self._rehearse, msgspec.json.encode(asked)))

    def _rehearse(self, value: bytes) -> Decision:
        [[decision]] = self._service.client.stream_decisions([[value]], dry_run=Draft())
        return decision


async def _file(content: bytes, kind: str, _: web.BaseRequest) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8")


async def _only_message(request: web.BaseRequest) -> bytes:
    body = await read_body(request)
    if body.listed:
        raise Problem("invalid", "send one message, not a list")
    return body.values[0]
