"""What the dashboard must ask Kafka for: health, gains, budgets and history. It asks only while someone is watching."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

import structlog

from engine.client import Client
from engine.clock import now_ms
from engine.core.counting.daily import Daily
from engine.core.counting.traffic import Traffic
from engine.core.evaluation.gains import Gain
from engine.core.evaluation.lift import Lift
from engine.core.learning.personal.report import ChannelPredictors
from engine.core.outbound.budgets import BindingBudget
from engine.kafka.totals import Totals
from engine.status import Status, status
from engine.web.http.problems import KAFKA_FAILURES, described

log = structlog.get_logger()

_REST_S, _LONGEST_REST_S, _PREDICTORS_S, _LINGER_S = 3.0, 20.0, 15.0, 30.0
_REST_PER_CPU = 50
"""A costly poll is made less often, so that it never takes much of the core that decides."""


class Findings(NamedTuple):
    time_ms: int
    status: Status
    lifts: dict[str, Lift]
    gains: dict[str, Gain]
    budgets: dict[str, list[BindingBudget]]
    predictors: dict[str, ChannelPredictors]


class StatusPoller:
    """A page never waits for it: it shows the last findings, and the failure if they cannot be renewed."""

    def __init__(self, connect: Callable[[], Client]) -> None:
        self.findings: Findings | None = None
        self.failure: str | None = None
        self.totals = Totals(Daily(), Traffic())
        self._predictors: dict[str, ChannelPredictors] = {}
        self._predictors_at = 0.0
        self._connect = connect
        self._client: Client | None = None
        self._wanted = asyncio.Event()

    def want(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            try:
                await asyncio.wait_for(self._wanted.wait(), _LINGER_S if self._client else None)
            except TimeoutError:
                await asyncio.to_thread(self._rest)
                continue
            cpu_s = await asyncio.to_thread(self._poll)
            self._wanted.clear()
            await asyncio.sleep(min(max(_REST_S, cpu_s * _REST_PER_CPU), _LONGEST_REST_S))

    def _poll(self) -> float:
        started = time.thread_time()
        try:
            client = self._client = self._client or self._connect()
            self.totals, started_ms = client.totals(), now_ms()
            if time.monotonic() > self._predictors_at + _PREDICTORS_S:
                self._predictors, self._predictors_at = client.predictors(), time.monotonic()
            found = status(client), client.lift(), client.gains(), client.binding_budgets()
            self.findings = Findings(started_ms, *found, self._predictors)
            self.failure = None
        except KAFKA_FAILURES as failure:
            self.failure = described(failure)
        except Exception:  # looking at the dashboard must never end the worker
            log.exception("survey_failed")
            self.failure = "the health check failed; the worker's log says why"
        return time.thread_time() - started

    def _rest(self) -> None:
        """An open client would go on fetching beliefs that nobody reads."""
        if self._client:
            self._client.close()
        self._client = self.findings = self.failure = None
        self.totals = Totals(Daily(), Traffic())
