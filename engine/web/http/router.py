"""From a call to its handler, through the guard, and from an expected error to its answer.

All paths are fixed, so this stands on aiohttp's low-level server, which costs a third less than its application.
"""

from collections.abc import Awaitable, Callable

import structlog
from aiohttp import web

from engine.web.http import guard
from engine.web.http.problems import EXPECTED, Problem, refusal

log = structlog.get_logger()

Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]
Routes = dict[str, dict[str, Handler]]
"""By path and method."""


def router(routes: Routes, token: str | None) -> Handler:
    def handler_of(request: web.BaseRequest) -> Handler:
        methods = routes.get(request.path)
        if methods is None:
            raise Problem("not_found", "there is no such path; /openapi.json lists them")
        if handler := methods.get("GET" if request.method == "HEAD" else request.method):
            return handler
        allowed = ", ".join(methods)
        raise Problem("bad_method", f"this path takes {allowed}", {"Allow": allowed})

    async def route(request: web.BaseRequest) -> web.Response:
        try:
            guard.check(request, token)
            response = await handler_of(request)(request)
        except EXPECTED as cause:
            response = refusal(cause)
        except Exception:
            log.exception("call_failed", path=request.path)  # aiohttp answers 500, but its own log is muted
            raise
        response.headers.extend(guard.HEADERS)
        return response

    return route
