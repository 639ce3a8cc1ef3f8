"""The dashboard's files and the calls that its page makes. Those are not part of the API."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

from aiohttp import web

from engine import audit
from engine.clock import now_ms
from engine.core.catalogue.conditions import worded
from engine.runtime.connection import blocking
from engine.web.api.request_batch import RequestBatch
from engine.web.api.service import DecisionService
from engine.web.dashboard import detail_page, editing, why
from engine.web.dashboard.channel_page import Selection, channel_page, found_by_channel
from engine.web.dashboard.detail_page import Subject
from engine.web.dashboard.rows import Row, rows_of
from engine.web.dashboard.status_poller import StatusPoller
from engine.web.http.bodies import query_of, read_body
from engine.web.http.capacity import Capacity
from engine.web.http.problems import Problem, answer
from engine.web.http.router import Routes

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_REFRESH_MS = 1_500
_REST_PER_CPU = 30
"""Pages are told to ask less often when they are costly or many."""
_LISTED_ACTIONS = _LISTED_CHANGES = 50


class Dashboard:
    def __init__(self, service: DecisionService) -> None:
        self._service, self._view, self._poller = service, service.view, StatusPoller(service.connect)
        self._looking = Capacity("looking at the dashboard", 50)
        self._asking = Capacity("asking the dashboard for more", 8)
        self._drawing, self._rested_at = asyncio.Lock(), 0.0
        self.run = self._poller.run

    def routes(self) -> Routes:
        routes: Routes = {
            "/dashboard/state": {"GET": self._state},
            "/dashboard/detail": {"GET": self._detail},
            "/dashboard/history": {"GET": self._history},
            "/dashboard/preview": {"POST": self._preview},
            "/dashboard/save": {"POST": self._save},
            "/dashboard/why": {"POST": self._why},
        }
        for file in files(__package__).joinpath("static").iterdir():
            if kind := _TYPES.get(file.name.rpartition(".")[2]):
                path = "/" if file.name == "index.html" else f"/dashboard/{file.name}"
                routes[path] = {"GET": partial(_file, file.read_bytes(), kind)}
        return routes

    async def _state(self, request: web.BaseRequest) -> web.Response:
        chosen, catalogue = query_of(request, Selection), self._view.catalogue
        return await self._page(self._channel(chosen) if catalogue.channels else dict)

    def _channel(self, chosen: Selection) -> Callable[[], dict[str, Any]]:
        catalogue, findings = self._view.catalogue, self._poller.findings
        name = chosen.channel if chosen.channel in catalogue.channels else next(iter(catalogue.channels))
        _, direction, slots = catalogue.channels[name]
        rows, traffic = self._rows(slots := list(slots)), self._poller.totals.traffic

        def channel() -> dict[str, Any]:
            found = found_by_channel(catalogue, chosen.search)
            about = {
                "name": name,
                "direction": direction,
                "lift": findings and findings.lifts.get(name),
                "elsewhere": [own for own in found.items() if own[0] != name],
                "fields": why.fields(
                    catalogue.in_force(slots), findings.predictors.get(name) if findings else None
                ),
            }
            return {"channel": about | channel_page(rows(), traffic, chosen, now_ms())}

        return channel

    async def _detail(self, request: web.BaseRequest) -> web.Response:
        subject, findings = query_of(request, Subject), self._poller.findings
        definition, slots = subject.found_in(self._view.catalogue)
        list_rows, daily = self._rows(slots), self._poller.totals.daily
        conditions = [worded([own]) for own in definition.eligibility or ()]
        about = {
            "subject": subject,
            "definition": definition,
            "conditions": conditions,
            "actions": len(slots),
        }

        def detail() -> dict[str, Any]:
            rows = list_rows()
            totals = {
                name: sum(getattr(row.belief, name, 0) for row in rows)
                for name in ("impressions", "positives")
            }
            likes = list(detail_page.likes(rows, findings.predictors if findings else {}))
            figures = {"totals": totals, "trend": detail_page.trend(daily, slots, now_ms()), "likes": likes}
            return {"detail": about | figures | {"rows": rows[:_LISTED_ACTIONS]}}

        return await self._page(detail)

    async def _page(self, work: Callable[[], dict[str, Any]]) -> web.Response:
        """What every page has, and the result of `work`, which runs on another thread.

        It may read the catalogue's entries, which are replaced and never edited, but must not update the view.
        """
        self._poller.want()
        catalogue, findings = self._view.catalogue, self._poller.findings
        shared = {
            "prefix": self._view.cluster.prefix,
            "version": catalogue.version,
            "settings": catalogue.settings,
            "channels": [(name, known.direction) for name, known in catalogue.channels.items()],
            "gains": findings and findings.gains,
            "status": findings and findings.status,
            "status_age_ms": findings and now_ms() - findings.time_ms,
            "refusals": self._service.refusals.warnings(),
            "failure": self._poller.failure if self._view.broker_up else "the Kafka broker is away",
        }

        def timed() -> tuple[dict[str, Any], float]:
            started = time.thread_time()
            return work(), time.thread_time() - started

        with self._looking.taken():
            async with self._drawing:
                own, cpu_s = await blocking(timed)
        now = time.monotonic()
        self._rested_at = min(max(self._rested_at, now) + cpu_s * _REST_PER_CPU, now + 30)
        return answer(shared | own | {"refresh_ms": max(_REFRESH_MS, round((self._rested_at - now) * 1000))})

    def _rows(self, slots: list[int]) -> Callable[[], list[Row]]:
        budgets = findings.budgets if (findings := self._poller.findings) else {}
        return partial(rows_of, self._view.catalogue, slots, self._view.current_beliefs(), budgets, now_ms())

    async def _history(self, request: web.BaseRequest) -> web.Response:
        subject = query_of(request, Subject)
        with self._asking.taken():
            found = await self._service.read(
                lambda client: audit.history(client.cluster, subject.name, subject.kind)
            )
        latest = [
            {
                "time": own.time_ms,
                "added": own.old is None,
                "changes": [change.worded() for change in changes],
            }
            for own, changes in reversed(found[-_LISTED_CHANGES:])
        ]
        return answer({"latest": latest, "earlier": len(found) - len(latest)})

    async def _preview(self, request: web.BaseRequest) -> web.Response:
        edit = editing.read_edit(await _only_message(request))
        await self._view.freshen()
        return answer(editing.preview(edit, self._view.catalogue))

    async def _save(self, request: web.BaseRequest) -> web.Response:
        edit = editing.read_edit(await _only_message(request))
        await self._view.freshen()
        changes = editing.preview(edit, self._view.catalogue)
        puts: list[Any] = [edit.put]
        await self._service.change_catalogue(lambda client: client.put_actions(puts))
        return answer(changes)

    async def _why(self, request: web.BaseRequest) -> web.Response:
        [asked] = RequestBatch.checked([await _only_message(request)], now_ms()).requests
        if asked.channel not in self._view.catalogue.outbound_channels:
            return answer(why.tried(self._view.decider(), asked))
        with self._asking.taken():
            facts = await self._service.read(lambda client: why.outbound_facts(client, asked))
        return answer(why.tried(self._view.decider(), asked, *facts))


async def _file(content: bytes, kind: str, _: web.BaseRequest) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8")


async def _only_message(request: web.BaseRequest) -> bytes:
    body = await read_body(request)
    if body.listed:
        raise Problem("invalid", "send one message, not a list")
    return body.values[0]
