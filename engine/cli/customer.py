"""`engine customer`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from engine.cli.options import Json, client_of, connected, print_json, shown
from engine.cli.tables import print_table

if TYPE_CHECKING:
    from engine.config import Config


@connected
def customer(
    config: Config,
    customer_id: Annotated[str, Argument(help="Exactly as it is sent.")],
    json: Json = False,
) -> None:
    """Show what one customer was offered and why, what they did, and what they are kept from.

    It scans the topics, so it goes back as far as Kafka keeps them, and takes longer the more they hold.
    """
    from engine.audit import audit
    from engine.core.messages.times import time_text

    with client_of(config, create_topics=False) as client:
        found = audit(client.cluster, customer_id)
    if json:
        print_json(found)
        return
    if found.events:
        rows = [(time_text(event.time), event.kind, event.summary) for event in found.events]
        print_table(("Time", "Event", "What"), rows, text_columns=3)
    else:
        print(shown(f"The topics hold nothing about customer {customer_id!r}."))
    if found.kept_from:
        print()
        rows = [
            (own.action_id, own.cause, time_text(own.until) if own.until else "no end")
            for own in found.kept_from
        ]
        print_table(("Kept from", "Because", "Until"), rows, text_columns=3)
