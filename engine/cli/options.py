"""What the commands share. Commands import their work inside the function, so that `--help` is quick."""

import functools
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.client import Client
    from engine.config import Config

Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]


def _connection_flags(
    bootstrap_server: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT", help="Kafka.", show_default="localhost:9092", rich_help_panel="Connection"
        ),
    ] = None,
    prefix: Annotated[
        str | None,
        Option(help="Topics are PREFIX.NAME.", show_default="engine", rich_help_panel="Connection"),
    ] = None,
    kafka: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="A Kafka client setting, such as security.protocol=SSL. Repeatable.",
            rich_help_panel="Connection",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        Option(envvar="ENGINE_CONFIG", help="A TOML file of settings.", rich_help_panel="Connection"),
    ] = None,
) -> None:
    """Only its signature is used."""


def parameters_of(command: Callable[..., None]) -> list[inspect.Parameter]:
    """Types that are slow to import, such as `Config`, stay unresolved."""
    return list(inspect.signature(command, annotation_format=Format.FORWARDREF).parameters.values())


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the connection flags. Its first parameter receives the `Config`.

    Any other flag of the command that shares a name with a `Config` field is merged into it.
    """
    own = parameters_of(command)[1:]
    parameters = own + parameters_of(_connection_flags)

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        from engine.config import Config

        flags["kafka"] = pairs(flags["kafka"] or [], "--kafka")
        fields = {name: value for name, value in flags.items() if name in Config.model_fields}
        command(Config.load(flags["config"], **fields), **{p.name: flags[p.name] for p in own})

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def client_of(config: Config, *, create_topics: bool = True) -> Client:
    from engine.client import Client

    return Client(
        config.bootstrap_server, prefix=config.prefix, kafka=config.kafka, create_topics=create_topics
    )


def pairs(texts: list[str], what: str) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise BadInput(f"{what} takes NAME=VALUE")
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")  # JSON is UTF-8, whatever the locale
    sys.stdout.flush()


def shown(text: object) -> str:
    """Users' text, safe to print in a terminal. Give it to rich inside a `Text`, never as markup."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
