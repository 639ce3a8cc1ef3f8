"""The paths under /v1, and those for probes and Prometheus."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from engine.client import Client
from engine.core.catalogue.products import product_of
from engine.core.counting.intake import Kind
from engine.core.evaluation.report import dimensions
from engine.core.messages import CheckedAction, codec
from engine.core.messages.refusals import BadItem
from engine.errors import BadInput
from engine.runtime import metrics
from engine.runtime.batcher import shared
from engine.runtime.connection import blocking
from engine.web.api import openapi
from engine.web.api.openapi import Accepted, Readiness
from engine.web.api.service import DecisionService
from engine.web.http.bodies import Body, query_of, read_body
from engine.web.http.problems import Problem, answer, json_answer
from engine.web.http.router import Routes


class Api:
    def __init__(self, service: DecisionService, roles: Sequence[str]) -> None:
        self._service = service
        self._not_ready = shared(lambda: blocking(metrics.not_ready, list(roles)))
        self._metrics = shared(lambda: blocking(lambda: generate_latest(metrics.registry())))

    def routes(self) -> Routes:
        return {
            "/v1/decide": {"POST": self._decide},
            "/v1/impressions": {"POST": partial(self._record, "impressions")},
            "/v1/responses": {"POST": partial(self._record, "responses")},
            "/v1/actions": {"GET": self._actions, "POST": partial(self._change, Client.put_actions)},
            "/v1/products": {"GET": self._products, "POST": partial(self._change, Client.put_products)},
            "/v1/suppressions": {"POST": partial(self._change, Client.suppress)},
            "/v1/beliefs": {"GET": self._beliefs},
            "/v1/report": {"GET": self._report},
            "/v1/gains": {"GET": self._gains},
            "/openapi.json": {"GET": self._openapi},
            "/healthz": {"GET": self._health},
            "/readyz": {"GET": self._readiness},
            "/metrics": {"GET": self._scrape},
        }

    async def _decide(self, request: web.BaseRequest) -> web.Response:
        body = await read_body(request)
        decisions = await self._noting_refusals(body, self._service.decide(body))
        return json_answer(b"[%b]" % b",".join(decisions) if body.listed else decisions[0])

    async def _record(self, kind: Kind, request: web.BaseRequest) -> web.Response:
        body = await read_body(request)
        await self._noting_refusals(body, self._service.record(kind, body))
        return answer(Accepted(len(body.values)))

    async def _change(
        self, send: Callable[[Client, list[Any]], None], request: web.BaseRequest
    ) -> web.Response:
        body = await read_body(request)
        items = list(map(msgspec.Raw, body.values))
        await self._noting_refusals(
            body, self._service.change_catalogue(lambda client: send(client, items), body.size)
        )
        return answer(Accepted(len(items)))

    async def _noting_refusals[T](self, body: Body, work: Awaitable[T]) -> T:
        try:
            return await work
        except BadItem as refusal:
            self._service.refusals.note(refusal, len(body.values))
            raise

    async def _products(self, request: web.BaseRequest) -> web.Response:
        query, view = query_of(request, openapi.Listing), self._service.view
        await view.freshen()
        on_channel = {
            product_of(action) for action in view.catalogue.actions if action.channel == query.channel
        }
        products = [
            own
            for name, own in view.catalogue.products.items()
            if query.channel is msgspec.UNSET or name in on_channel
        ]
        return answer([own for own in products if query.include_retired or own.status != "retired"])

    async def _actions(self, request: web.BaseRequest) -> web.Response:
        return answer(await self._listed(request))

    async def _beliefs(self, request: web.BaseRequest) -> web.Response:
        names = [action.action_id for action in await self._listed(request)]
        beliefs = self._service.view.current_beliefs()
        return answer([beliefs[name] for name in names if name in beliefs])

    async def _report(self, request: web.BaseRequest) -> web.Response:
        try:
            by = dimensions(query_of(request, openapi.ReportQuery).by)
        except BadInput as error:
            raise Problem("invalid", str(error)) from None
        return json_answer(await self._service.read(lambda client: codec.encode(client.report(by))))

    async def _gains(self, _: web.BaseRequest) -> web.Response:
        return answer(await self._service.read(Client.gains))

    async def _listed(self, request: web.BaseRequest) -> list[CheckedAction]:
        query = query_of(request, openapi.Listing)
        await self._service.view.freshen()
        actions = self._service.view.catalogue.listed(query.include_retired).values()
        return [action for action in actions if query.channel in (msgspec.UNSET, action.channel)]

    async def _openapi(self, _: web.BaseRequest) -> web.Response:
        return answer(openapi.document())

    async def _health(self, _: web.BaseRequest) -> web.Response:
        """The worker's processes end together, so an answer from this one speaks for all."""
        return answer({"alive": True})

    async def _readiness(self, _: web.BaseRequest) -> web.Response:
        causes = await self._not_ready()
        return answer(Readiness(not causes, causes), 503 if causes else 200)

    async def _scrape(self, _: web.BaseRequest) -> web.Response:
        return web.Response(body=await self._metrics(), headers={"Content-Type": CONTENT_TYPE_LATEST})
