"""What ten million opt-outs cost a decider: python benchmarks/opt_outs.py

A tenth of the requests are for customers who have opted out of one product.
"""

import time

import psutil

from engine import Engine, Request, Suppression

OPT_OUTS, STEP = 10_000_000, 20_000


def microseconds(engine, requests, size):
    start = time.process_time()
    for at in range(0, len(requests), size):
        engine.decide(requests[at : at + size])
    return (time.process_time() - start) / len(requests) * 1e6


def main():
    plain, loaded = engines = Engine(seed=1), Engine(seed=1)
    for engine in engines:
        engine.put_actions({"action_id": n, "channel": "web", "direction": "inbound"} for n in range(100))
    before, start = psutil.Process().memory_info().rss, time.process_time()
    for at in range(0, OPT_OUTS, STEP):
        loaded.suppress(Suppression(f"c{n}", n % 100) for n in range(at, at + STEP))
    loaded.decide([Request("r", "c1", "web")])
    grown = psutil.Process().memory_info().rss - before
    print(f"Loaded in {time.process_time() - start:.0f} s, into {grown / 1e6:.0f} MB")
    requests = [Request(n, f"c{n * 1_000}", "web") for n in range(100_000)]
    mixed = [requests[n * 7_919 % len(requests)] for n in range(len(requests))]
    for size, asked in ((2_000, mixed), (1, mixed[:10_000])):
        passes = [[microseconds(engine, asked, size) for engine in (plain, loaded)] for _ in range(3)]
        without, with_them = map(min, zip(*passes, strict=True))
        print(f"{size:,} a call: {without:.1f} us without, {with_them:.1f} us with")


if __name__ == "__main__":
    main()
