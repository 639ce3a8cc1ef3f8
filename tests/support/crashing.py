"""`python crashing.py STEP worker ...`: a worker that dies by kill -9 at one step of a commit, under load."""

import itertools
import multiprocessing
import os
import signal
import sys

STEPS = {
    # name: (what is being written, the moment)
    "journal-written": ("journal", "after"),
    "entries-open": ("entries", "open"),
    "entries-committed": ("entries", "after"),
    "beliefs-open": ("beliefs", "open"),
    "state-written": ("belief-state", "after"),
    "caps-open": ("reach-caps", "open"),
    "decisions-open": ("decisions", "open"),
    "decisions-committed": ("decisions", "after"),
    "commitments-open": ("commitments", "open"),
    "commitments-committed": ("commitments", "after"),
}
UPGRADE_STEPS = {
    # These strike at the first such write, whatever it carries.
    "first-settings": ("settings", "after"),
    "first-entries-open": ("entries", "open"),
    "first-entries-committed": ("entries", "after"),
    "first-commitments": ("commitments", "after"),
    "first-state": ("belief-state", "after"),
}


class Producer:
    """The real producer, until the chosen moment of its third write that carries data for the topic."""

    def __init__(self, real):
        self._real, self._carries = real, False

    def __getattr__(self, name):
        return getattr(self._real, name)

    def produce(self, name, value, *args, **options):
        self._carries |= name.endswith(f".{TOPIC}") and len(value or b"") > SMALLEST
        self._real.produce(name, value, *args, **options)

    def flush(self, timeout):
        doomed, left = self._doomed(), self._real.flush(timeout)
        self._die_if(doomed)
        return left

    def commit_transaction(self, timeout):
        doomed = self._doomed()
        self._real.flush(timeout)
        self._die_if(doomed and MOMENT == "open")
        self._real.commit_transaction(timeout)
        self._die_if(doomed)

    def _doomed(self):
        carries, self._carries = self._carries, False
        if TOPIC == "decisions" and multiprocessing.current_process().name != "decide":
            return False
        return carries and next(writes) >= (0 if FIRST or TOPIC == "belief-state" else 2)

    def _die_if(self, doomed):
        if doomed:
            os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    FIRST = sys.argv[1] in UPGRADE_STEPS
    TOPIC, MOMENT = (STEPS | UPGRADE_STEPS)[sys.argv.pop(1)]
    SMALLEST = 700 if TOPIC in ("journal", "entries") and not FIRST else 0  # more than an idle mark
    writes = itertools.count()

    from engine.cli import main
    from engine.kafka import writer

    real = writer.Producer
    writer.Producer = lambda settings: Producer(real(settings))
    main()
