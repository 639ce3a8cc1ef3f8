"""The web process: where it listens, what runs beside the server, and how it stops."""

import asyncio
import gc
import os
import socket
from collections.abc import Callable, Coroutine
from functools import partial

import structlog
from aiohttp import web

from engine.client import Client
from engine.config import Config
from engine.errors import EngineError
from engine.kafka.cluster import Cluster, explained
from engine.runtime.descriptors import Need
from engine.web.api.routes import Api
from engine.web.api.service import DecisionService
from engine.web.dashboard.routes import Dashboard
from engine.web.http import limits
from engine.web.http.connections import Connections
from engine.web.http.guard import is_loopback
from engine.web.http.router import router

log = structlog.get_logger()

_FINISH_CALLS_S = 0.6
"""aiohttp waits up to twice this."""
_FINISH_LOG_S = 1.2


def web_job(config: Config) -> Callable[[asyncio.Event], Coroutine[None, None, None]]:
    """Refuse what can be refused before the worker forks."""
    if _token(config) is None and not is_loopback(config.http_host):
        raise EngineError(
            "http_token",
            f"--http-host {config.http_host} would let other machines in: set ENGINE_HTTP_TOKEN, or use 127.0.0.1",
        )
    _listen(config).close()  # kept open, it would be inherited by every role
    return partial(_serve, config)


async def _serve(config: Config, stopping: asyncio.Event) -> None:
    stopped = asyncio.create_task(stopping.wait())
    opening = asyncio.create_task(asyncio.to_thread(_open, config))
    await asyncio.wait([opening, stopped], return_when="FIRST_COMPLETED")
    if stopping.is_set():
        return
    service = opening.result()
    dashboard = Dashboard(service)
    duties = [
        service.view.follow,
        service.view.watch_broker,
        service.view.report_ignored,
        service.outbound.follow,
        service.log.run,
        dashboard.run,
    ]
    tasks = [asyncio.create_task(duty()) for duty in duties]

    route = router(Api(service, config.roles).routes() | dashboard.routes(), _token(config))
    most = min(Need.of("web", service.view.cluster).share, limits.CONNECTIONS)
    runner = web.ServerRunner(Connections(route, most), shutdown_timeout=_FINISH_CALLS_S)
    await runner.setup()
    site = web.SockSite(runner, _listen(config), backlog=limits.CALLS)
    await site.start()
    gc.freeze()
    log.info("ready", url=site.name, connections=most)

    done, _ = await asyncio.wait([stopped, *tasks], return_when="FIRST_COMPLETED")
    await runner.cleanup()
    await service.log.finish(_FINISH_LOG_S)
    with explained():
        for task in done:
            task.result()


def _open(config: Config) -> DecisionService:
    address, prefix, kafka = config.bootstrap_server, config.prefix, config.kafka
    connect = partial(
        Client, address, prefix=prefix, kafka=kafka, timeout=limits.KAFKA_S, create_topics=False
    )
    with explained():
        return DecisionService(Cluster(address, prefix, kafka), connect)


def _token(config: Config) -> str | None:
    return (config.http_token and config.http_token.get_secret_value().strip()) or None


def _listen(config: Config) -> socket.socket:
    host, port = config.http_host, config.http_port
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise EngineError(
            "http_port", f"cannot listen on {host}:{port}: {cause}; choose another --http-port or --http-host"
        ) from None
