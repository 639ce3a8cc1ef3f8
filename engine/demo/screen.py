"""What the demo prints. With its ending, it fits 80 columns and 24 lines."""

from rich import box
from rich.console import Group
from rich.table import Table

from engine.demo.customers import SimulatedCustomers
from engine.demo.market import PRODUCTS, SEGMENTS
from engine.interface import Interface


def screen(engine: Interface, customers: SimulatedCustomers, now_s: float) -> Group:
    return Group(
        f"\nAfter {now_s:.0f} s", _segments(customers), _attributes(engine), "", _actions(engine, customers)
    )


def ending(customers: SimulatedCustomers) -> str:
    expected = customers.one_for_all()
    if not expected:
        return "No web offer was shown."
    return (
        f"On the web, {customers.shown:,} offers won {customers.won:,} positives.\n"
        f"The best single offer for all would expect {expected:,.0f}: "
        f"the engine earned {customers.won / expected - 1:+.0%}."
    )


def _segments(customers: SimulatedCustomers) -> Table:
    table = _table("web customers", "mostly offered", "share", "truly best")
    for number, segment in enumerate(SEGMENTS):
        if shares := customers.shares("web", number):
            usual, best = next(iter(shares)), customers.best_offer(number)
            table.add_row(
                segment.name,
                f"[{'green' if usual == best else 'yellow'}]{usual}",
                _bar(shares[usual]),
                f"{best:12} {PRODUCTS[best].rates[number]:.0%}",
            )
    return table


def _attributes(engine: Interface) -> str:
    if engine.settings().predictors == "none":
        return "Predictors are off, so all customers are treated alike."
    found = engine.predictors().get("web")
    if not found or found.state != "in_use":
        return "No personal model is in use, so all customers are treated alike for now."
    importances = (f"{name} {own.importance:.0%}" for name, own in found.attributes.items())
    return f"What the engine found to matter: {', '.join(importances)}"


def _actions(engine: Interface, customers: SimulatedCustomers) -> Table:
    table = _table("channel", "action", "share of traffic")
    for heading in ("shown", "belief % (95%)", "true", "reach"):
        table.add_column(heading, justify="right", no_wrap=True)
    beliefs, caps, active = engine.beliefs(), engine.reach_caps(), engine.actions()
    for name, product in PRODUCTS.items():
        if name in active and name in beliefs and name in caps:
            belief = beliefs[name]
            table.add_row(
                product.channel,
                name,
                _bar(customers.shares(product.channel).get(name, 0)),
                f"{belief.impressions:,}",
                f"{100 * belief.propensity:.1f} ({100 * belief.low:.1f}-{100 * belief.high:.1f})",
                f"{100 * product.rate:.1f}",
                f"{caps[name].reach:.0%}",
            )
    return table


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for heading in headings:
        table.add_column(heading, no_wrap=True)
    return table


def _bar(share: float) -> str:
    return f"{share:4.0%} [cyan]{'#' * round(share * 10):10}"
