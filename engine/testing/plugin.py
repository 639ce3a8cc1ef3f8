"""The pytest plugin. It imports nothing heavy and starts nothing until a test asks for one of its fixtures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from engine.embedded import Engine
    from engine.testing.clock import Clock
    from engine.testing.live import LiveEngine


@pytest.fixture(scope="session")
def engine_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """A Kafka's address. ENGINE_TEST_BROKER chooses it: `local` (the default), `docker`, or HOST:PORT."""
    from engine.testing.brokers import chosen_broker

    with chosen_broker(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture
def engine_settings() -> dict[str, object]:
    """The shared settings of this test's engine. Override or parametrize it."""
    return {}


@pytest.fixture
def live_engine(
    engine_broker: str, engine_settings: dict[str, object], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[LiveEngine]:
    """A `Client` of this test's own running worker, on its own topics."""
    from engine.testing.live import LiveEngine

    with LiveEngine(engine_broker, tmp_path_factory.mktemp("engine"), **engine_settings) as engine:
        yield engine


@pytest.fixture
def engine_clock() -> Clock:
    """The clock of `local_engine`. It stands still until the test advances it."""
    from engine.testing.clock import Clock

    return Clock()


@pytest.fixture
def local_engine(engine_clock: Clock, engine_settings: dict[str, object]) -> Engine:
    """A seeded in-process `Engine` on `engine_clock`."""
    from engine.embedded import Engine

    return Engine(seed=0, clock=engine_clock, **engine_settings)
