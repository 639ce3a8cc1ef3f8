"""The demo's story: customers come, one offer is launched and another is retired."""

import itertools
import math
import time
from contextlib import suppress

from rich.console import Console
from rich.live import Live

from engine.client import Client
from engine.demo.customers import SimulatedCustomers
from engine.demo.market import LEAVER, NEWCOMER, PRODUCTS
from engine.demo.screen import ending, screen

_ROUND_S, _PER_CHANNEL = 0.25, 250
_PIPED_S = 10
_STORY_S = 60


def run(client: Client, console: Console, seconds: float | None, flags: str) -> None:
    """Until the time is up, or Ctrl-C. `flags` connect a command to the same engine."""
    customers = SimulatedCustomers(client)
    for name, product in PRODUCTS.items():
        if name != NEWCOMER:
            customers.launch(name, min_reach=1 if product.channel == "email" else None)
    if NEWCOMER in client.actions():
        customers.retire(NEWCOMER)
    # The first round waits for a worker that is still starting. Only then are the settings known.
    customers.visit(_PER_CHANNEL, 0)
    if client.settings().predictors == "none":
        console.print("`predictors` is off. For each segment to find its own offer, run:")
        console.print(f"engine configure predictors=all {flags}", soft_wrap=True, markup=False)
    story_s = min(seconds or _STORY_S, _STORY_S)
    launch_s, retire_s, print_s = story_s * 0.2, story_s * 0.6, float(_PIPED_S)

    started = time.monotonic()
    with Live(console=console, auto_refresh=False, transient=True) as live, suppress(KeyboardInterrupt):
        for number in itertools.count(1):
            now_s = time.monotonic() - started
            if now_s >= launch_s:
                customers.launch(NEWCOMER)
                console.print(
                    f"{now_s:.0f} s: launched {NEWCOMER} by e-mail. Its reach grows with its positives."
                )
                launch_s = math.inf
            if now_s >= retire_s:
                customers.retire(LEAVER)
                console.print(f"{now_s:.0f} s: retired {LEAVER}. Nothing was restarted.")
                retire_s = math.inf
            if seconds is not None and now_s >= seconds:
                break
            customers.visit(_PER_CHANNEL, now_s)
            if console.is_terminal:
                live.update(screen(client, customers, now_s), refresh=True)
            elif now_s >= print_s:
                console.print(screen(client, customers, now_s))
                print_s += _PIPED_S
            time.sleep(max(started + number * _ROUND_S - time.monotonic(), 0))

    elapsed_s = time.monotonic() - started
    customers.answer(math.inf)
    client.sync()
    console.print(screen(client, customers, elapsed_s))
    console.print(f"\n{ending(customers)}", soft_wrap=True)
