"""One role's process: which agents it runs, and how it stops."""

import asyncio
import contextlib
from functools import partial

from engine.agents.belief import BeliefAgent
from engine.agents.decision import DecisionAgent
from engine.agents.intake import IntakeAgent, OffersAgent
from engine.agents.journal import Journal
from engine.agents.ledger import LedgerAgent
from engine.agents.maturity import MaturityAgent
from engine.agents.outbound import OutboundAgent
from engine.agents.puts import OptOutsAgent, PutsAgent
from engine.agents.trainer import TrainerAgent
from engine.config import Config, Role
from engine.core.counting.intake import KINDS, SOURCES
from engine.kafka import topics
from engine.kafka.cluster import Cluster, Partition, explained, patiently
from engine.kafka.models import MODELS
from engine.kafka.view import LEARNED
from engine.runtime import metrics
from engine.runtime.agent import MakeAgent
from engine.runtime.context import Context
from engine.runtime.descriptors import Need
from engine.runtime.faust.app import App
from engine.runtime.faust.table import PagedTable
from engine.runtime.folder import Folder
from engine.runtime.follower import Follower
from engine.runtime.loop_runner import LoopRunner
from engine.runtime.rocks import RocksStore
from engine.worker.health import Health

_FINISH_S, _LEAVE_S = 2.0, 3.0
_FOLLOW_S = 0.4
"""An agent brings the view up to date before each batch, so it may lag between them."""


async def serve(role: Role, config: Config, folder: Folder, stopping: asyncio.Event) -> None:
    metrics.start_role(role)
    cluster = Cluster(config.bootstrap_server, config.prefix, config.kafka)
    with explained():
        RocksStore.open_files = patiently(partial(Need.of, role, cluster)).share
        view = patiently(partial(_view, cluster, role))
    known = view.catalogue, view.decider, view.ends, view.models
    context = Context(cluster.prefix, cluster.pinned, folder, *known)
    if role == "decide":
        await _on_loop(role, context, view, stopping)
    else:
        await _on_faust(role, context, view, stopping, config.learn_every_ms / 1000)


def _view(cluster: Cluster, role: Role) -> Follower:
    cluster.pin(topics.ALL)
    inputs = {"learn": SOURCES, "decide": ["requests"]}.get(role, ())
    return Follower(cluster, learned={"learn": ["models"], "train": []}.get(role, LEARNED), inputs=inputs)


async def _on_loop(role: Role, context: Context, view: Follower, stopping: asyncio.Event) -> None:
    runner = LoopRunner(view, role, "requests", partial(DecisionAgent, context))
    metrics.from_zero(metrics.LAG, ["requests"])
    running = asyncio.create_task(asyncio.to_thread(runner.run))
    duties = Health(view.cluster, role, runner.statuses).run(), view.report_ignored(), stopping.wait()
    others = map(asyncio.create_task, duties)
    ended, _ = await asyncio.wait([running, *others], return_when=asyncio.FIRST_COMPLETED)
    runner.stop()
    await asyncio.wait([running], timeout=_LEAVE_S)
    for task in ended:
        task.result()


async def _on_faust(
    role: Role, context: Context, view: Follower, stopping: asyncio.Event, round_s: float
) -> None:
    table = {"learn": "belief-state", "train": "trainer-state"}.get(role)
    app = App(view, role, context.cache_of(table) if table else context.folder.emptied(role))
    app.spawn(view.follow(_FOLLOW_S))
    app.spawn(Health(view.cluster, role, app.statuses).run())
    if role == "learn":
        agents = _learners(context, view, app, Journal(context, round_s))
    else:
        agents = (_trainer if role == "train" else _outbound)(context, view, app)
    metrics.from_zero(metrics.LAG, agents)
    app.serve(agents)
    app.failed.add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LEAVE_S):
                await app.leave(0 if app.failed.done() else _FINISH_S)
    finally:
        if app.failed.done():  # the cause, even if it made leaving fail too
            raise app.failed.result() from None


def _learners(context: Context, view: Follower, app: App, journal: Journal) -> dict[str, MakeAgent]:
    app.spawn(journal.beat(app.connect(Partition("journal"))))
    view.on_news = partial(app.wake, "entries")
    view.awaited.append(MODELS)  # so that a report says which models its beliefs go with
    return {
        "actions": partial(PutsAgent, context, view=view),
        "suppressions": partial(OptOutsAgent, context),
        **dict.fromkeys(KINDS, partial(IntakeAgent, context, journal=journal)),
        "offers": partial(OffersAgent, context, journal=journal),
        "journal": partial(LedgerAgent, context),
        "entries": partial(BeliefAgent, context, table=PagedTable(app, "belief-state")),
        "beliefs": partial(MaturityAgent, context),
    }


def _trainer(context: Context, view: Follower, app: App) -> dict[str, MakeAgent]:
    view.on_news = partial(app.wake, "examples")
    return {"examples": partial(TrainerAgent, context, table=PagedTable(app, "trainer-state"))}


def _outbound(context: Context, view: Follower, app: App) -> dict[str, MakeAgent]:
    app.spawn(view.report_ignored())
    return {"outbound": partial(OutboundAgent, context)}
