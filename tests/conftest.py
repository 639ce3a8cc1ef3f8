import gc
import os

from hypothesis import HealthCheck, settings

# The brokers live for seconds: Java's optimising compiler would cost more than it saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData")
# The tests' processes share the cores, so threads that spin while they wait for each other only slow them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """As in the `engine` command: batches make many short-lived objects, and no cycles."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
