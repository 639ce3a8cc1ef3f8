"""A next-best-action engine. `Engine` runs in this process; `Client` talks to workers through Kafka."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine.client import Client
    from engine.core.messages import (
        Action,
        Belief,
        Decision,
        Impression,
        Offer,
        Product,
        ReachCap,
        Request,
        Response,
        Suppression,
    )
    from engine.embedded import Engine

__all__ = [
    "Action",
    "Belief",
    "Client",
    "Decision",
    "Engine",
    "Impression",
    "Offer",
    "Product",
    "ReachCap",
    "Request",
    "Response",
    "Suppression",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the command line and the pytest plugin start at once.
    if name not in __all__:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    home = {"Client": "client", "Engine": "embedded"}.get(name, "core.messages")
    return getattr(import_module(f"engine.{home}"), name)
