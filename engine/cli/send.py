"""`engine send`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument

from engine.cli.actions_put import refuse_risks
from engine.cli.options import Json, client_of, connected, print_json
from engine.cli.tables import counted, progress, reads_file

if TYPE_CHECKING:
    from engine.config import Config
    from engine.files.source import Source


@connected
@reads_file
def send(
    config: Config,
    topic: Annotated[
        Literal["impressions", "responses", "requests", "actions", "suppressions"],
        Argument(help="What the file holds."),
    ],
    file: Annotated[Source, Argument(help="JSON, JSON Lines, CSV or Parquet; `-` is standard input.")],
    json: Json = False,
) -> None:
    """Send a file of messages. All are checked first: a file with a bad one sends nothing.

    A table has a column for each field, such as request_id, customer_id, action_id, outcome and time. A
    campaign's offers can be sent as impressions just as they are. Impressions and responses that are sent twice count
    once. Answers to requests appear in `engine tail decisions`.

    A sales file needs only customer_id, product_id and time; a bare date stands for the end of that day. An
    opt-out needs only customer_id.

    In requests and impressions, columns that the setting `predictors` names become attributes.
    """
    from engine.files import sending
    from engine.files.messages import Messages

    with client_of(config) as client:
        catalogue = client.catalogue()
        messages = Messages(file, topic, catalogue.in_force(), catalogue.predictors)
        if topic == "actions":
            plan = sending.planned_puts(messages, catalogue)
            refuse_risks(plan.differences)
            client.put_actions(plan.actions)
            count = len(plan.actions)
        else:
            with progress("Checking") as advance:
                count = sending.check(messages, catalogue, advance)
            with progress("Sending", count) as advance:
                sending.send(messages, client, advance)
    if json:
        print_json(
            {
                "topic": topic,
                "sent": count,
                "skipped": messages.skipped,
                "unused_columns": messages.unused_columns,
                "predictors": messages.predictors,
                "left_out": messages.left_out,
            }
        )
        return
    skipped = f" Skipped {counted(messages.skipped, 'row')} without an offer." if messages.skipped else ""
    print(f"Sent {counted(count, topic[:-1])}.{skipped}")
