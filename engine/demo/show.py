"""The demo's story and its table."""

import itertools
import math
import time
from contextlib import suppress

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from engine.client import Client
from engine.demo.customers import LEAVER, NEWCOMER, PRODUCTS, SimulatedCustomers

_ROUND_S, _PER_CHANNEL = 0.25, 250
_PIPED_S = 10
_STORY_S = 60


def run(client: Client, console: Console, seconds: float | None) -> None:
    """Until the time is up, or Ctrl-C."""
    customers = SimulatedCustomers(client)
    for name, product in PRODUCTS.items():
        if name != NEWCOMER:
            customers.launch(name, min_reach=1 if product.channel == "email" else None)
    if NEWCOMER in client.actions():
        customers.retire(NEWCOMER)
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
                live.update(_table(client, customers, now_s), refresh=True)
            elif now_s >= print_s:
                console.print(_table(client, customers, now_s))
                print_s += _PIPED_S
            time.sleep(max(started + number * _ROUND_S - time.monotonic(), 0))

    elapsed_s = time.monotonic() - started
    customers.answer(math.inf)
    client.sync()
    console.print(_table(client, customers, elapsed_s))
    if customers.even_split:
        console.print(
            f"On the web, {customers.shown:,} offers won {customers.won:,} positives.\n"
            f"An even split would expect {customers.even_split:,.0f}: "
            f"the engine earned {customers.won / customers.even_split - 1:+.0%}.",
            soft_wrap=True,
        )


def _table(client: Client, customers: SimulatedCustomers, now_s: float) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, title=f"After {now_s:.0f} s", title_justify="left", padding=(0, 1, 0, 0)
    )
    for heading in ("channel", "action", "share of traffic"):
        table.add_column(heading, no_wrap=True)
    for heading in ("shown", "belief % (95%)", "true", "reach"):
        table.add_column(heading, justify="right", no_wrap=True)
    beliefs, caps, active = client.beliefs(), client.reach_caps(), client.actions()
    for name, product in PRODUCTS.items():
        if name in active and name in beliefs and name in caps:
            belief, share = beliefs[name], customers.share(name)
            table.add_row(
                product.channel,
                name,
                f"{share:4.0%} [cyan]{'#' * round(share * 10)}",
                f"{belief.impressions:,}",
                f"{100 * belief.propensity:.1f} ({100 * belief.low:.1f}-{100 * belief.high:.1f})",
                f"{100 * product.rate:.1f}",
                f"{caps[name].reach:.0%}",
            )
    return table
