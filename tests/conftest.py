import gc
import os

from hypothesis import HealthCheck, settings

from engine.cli.process import tune_for_batches

# The brokers live for seconds: Java's optimising compiler would cost more than it saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData")
tune_for_batches()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()
