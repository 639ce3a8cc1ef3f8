"""`python crashing.py STEP worker ...`: a worker that dies by kill -9 at one step of a commit, under load."""

import itertools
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


class Producer:
    """The real producer, until the chosen moment of the fifth write that carries data."""

    def __init__(self, real):
        self._real, self._doomed, self._first = real, False, True

    def __getattr__(self, name):
        return getattr(self._real, name)

    def produce(self, name, value, *args, **options):
        if self._first and name.endswith(f".{TOPIC}") and len(value or b"") > SMALLEST:
            self._doomed |= next(writes) >= (0 if TOPIC == "belief-state" else 4)
        self._first = False
        self._real.produce(name, value, *args, **options)

    def flush(self, timeout):
        left, self._first = self._real.flush(timeout), True
        self._die_if("after")
        return left

    def commit_transaction(self, timeout):
        self._real.flush(timeout)
        self._die_if("open")
        self._real.commit_transaction(timeout)
        self._first = True
        self._die_if("after")

    def _die_if(self, moment):
        if self._doomed and moment == MOMENT:
            os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    TOPIC, MOMENT = STEPS[sys.argv.pop(1)]
    SMALLEST = 500 if TOPIC in ("journal", "entries") else 0  # more than an idle mark
    writes = itertools.count()

    from engine.cli import main
    from engine.kafka import writer

    real = writer.Producer
    writer.Producer = lambda settings: Producer(real(settings))
    main()
