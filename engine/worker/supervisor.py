"""`engine worker`: one process for each role, so that no role's work delays another's.

They live and die together: when one ends, the worker ends, and restarting it is the operator's tool's job.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.synchronize import Event
from typing import Any

import structlog
import uvloop

from engine.config import Config
from engine.errors import EngineError
from engine.kafka import releases, security, topics
from engine.kafka.cluster import Cluster, explained, patiently
from engine.kafka.view import View
from engine.kafka.writer import Writer
from engine.runtime import descriptors
from engine.runtime.folder import Folder
from engine.worker import logs

log = structlog.get_logger()

Job = Callable[[asyncio.Event], Coroutine[Any, Any, None]]

_STOP_S = 4.0
_SHORTAGE_S = 3
_NICENESS = {"learn": 5, "train": 5}
"""When the cores are short, they give way to the roles that a caller waits for."""


def run(config: Config, stop_with_stdin: bool) -> int:
    """Run until a signal, a failure or, if asked, the end of standard input, and return the exit status."""
    logs.configure(config.log_level)
    descriptors.raise_limit()
    folder = Folder(config.data_dir, config.prefix)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder.emptied("metrics"))
    jobs = _jobs(config, folder)

    # Forked after the imports and before any Kafka client, since threads do not survive a fork.
    fork = multiprocessing.get_context("fork")
    prepared, lifeline = fork.Event(), os.pipe()
    gc.freeze()
    children = [
        fork.Process(target=_child, args=(job, prepared, lifeline), name=name) for name, job in jobs.items()
    ]
    for child in children:
        child.start()
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with explained():
            cluster = Cluster(config.bootstrap_server, config.prefix, config.kafka)
            patiently(partial(_prepare, cluster, config, list(jobs)))
            del cluster
        prepared.set()
        ended = wait([child.sentinel for child in children] + ([0] if stop_with_stdin else []))
        first = next((child for child in children if child.sentinel in ended), None)
        if first is None:
            return 0
        first.join()
        if first.exitcode:
            log.error("worker_failed", role=first.name, status=first.exitcode)
        return 1 if first.exitcode else 0
    except KeyboardInterrupt:
        return 0
    finally:
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, signal.SIG_IGN)
        deadline = time.monotonic() + _STOP_S
        for child in children:
            child.terminate()
        for child in children:
            child.join(max(deadline - time.monotonic(), 0))
            child.kill()


def _jobs(config: Config, folder: Folder) -> dict[str, Job]:
    # Imported only now: prometheus_client reads its folder's name when it is imported.
    from engine.worker.role import serve

    jobs: dict[str, Job] = {role: partial(serve, role, config, folder) for role in config.roles}
    if config.http_port is not None:
        from engine.web.server import web_job

        jobs["web"] = web_job(config)
    return jobs


def _prepare(cluster: Cluster, config: Config, processes: list[str]) -> None:
    if not config.broker_patched:
        releases.check(cluster)
    for topic, settings in topics.create_missing(cluster, config.layout).items():
        log.warning("topic_advice_refused", topic=topic, left_out=settings)
    topics.upgrade(
        cluster, lambda fault: log.info("topic_corrected", topic=cluster.name(fault.topic), was=fault.detail)
    )
    descriptors.check(processes, cluster)
    view = View(cluster)
    try:
        view.agree(Writer(cluster), config.shared)
    finally:
        view.close()
    if names := security.ignored(config.kafka):
        log.info("kafka_settings_ignored", names=names)
    log.info("starting", prefix=config.prefix, roles=config.roles, policy=view.catalogue.settings.policy)


def _child(job: Job, prepared: Event, lifeline: tuple[int, int]) -> None:
    role = multiprocessing.current_process().name

    def watch() -> None:
        """End with the parent, and when out of descriptors: Kafka's clients would retry for ever, in silence."""
        short_s = 0
        while not wait([lifeline[0]], 1):
            shortage = descriptors.shortage()
            short_s = short_s + 1 if shortage else 0
            if shortage and short_s >= _SHORTAGE_S:
                log.error(shortage.code, detail=str(shortage), role=role)
                break
        os._exit(1)

    async def main() -> None:
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        status = 1
        try:
            await job(stopping)
            status = 0
        except BaseException as error:
            if isinstance(cause := descriptors.shortage(error) or error, EngineError):
                log.error(cause.code, detail=str(cause))
            # rocksdict raises plain exceptions, so only the text tells a full disk from a bug.
            elif str(error).startswith("IO error") or (isinstance(error, OSError) and error.filename):
                log.error("disk", detail=str(error))
            else:
                log.exception("crashed")
        finally:
            os._exit(status)  # abandoned Kafka calls would hold up an orderly exit

    os.close(lifeline[1])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    structlog.contextvars.bind_contextvars(role=role)
    os.nice(_NICENESS.get(role, 0))
    sys.setswitchinterval(0.001)  # threads hand over often and briefly
    prepared.wait()
    uvloop.run(main())
