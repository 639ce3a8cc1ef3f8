"""`engine status` and `engine configure`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from engine.cli.options import Json, client_of, connected, pairs, print_json, shown

if TYPE_CHECKING:
    from engine.config import Config


@connected
def status(config: Config, json: Json = False) -> None:
    """Say at a glance whether all is well. Exits with 1 if it is not."""
    from engine.status import status as examine

    with client_of(config, create_topics=False) as client:
        found = examine(client)
    if json:
        print_json(found)
    else:
        verdict = "Working, with warnings." if found.warnings else "All is well."
        print(verdict if found.ok else "Needs attention.")
        for label, findings in (("problem", found.problems), ("warning", found.warnings)):
            for finding in findings:
                print(shown(f"  {label}: {finding.detail} [{finding.code}]"))
        age = "none yet" if found.beliefs_age_ms is None else f"{found.beliefs_age_ms / 1000:,.1f} s old"
        rows = {
            "workers": _listed(found.workers),
            "lag": _listed(found.lag),
            "beliefs": f"{age}, policy {found.settings.policy}",
            "actions": _listed(found.actions),
            "counted": _listed(found.counts),
            "dead letters": _listed(found.dead_letters)
            + (f", and about {found.older_dead_letters:,} older" if found.older_dead_letters else ""),
        }
        if total := sum(found.without_request_id.values()):
            share = found.without_request_id["unprompted"] / total
            rows["no request id"] = f"{total:,} responses, {share:.0%} of them unprompted"
        print("", *(shown(f"{name:<14}{value}") for name, value in rows.items()), sep="\n")
    raise Exit(0 if found.ok else 1)


@connected
def configure(
    config: Config,
    changes: Annotated[list[str] | None, Argument(metavar="[NAME=VALUE]...", show_default=False)] = None,
    json: Json = False,
) -> None:
    """Change the settings that all workers share, live. With no change given, list and explain them.

    For example: `engine configure control_share=0.05 contact_limit=1/7d`
    """
    from typing import get_type_hints

    given = pairs(changes or [], "configure")
    with client_of(config, create_topics=bool(given)) as client:
        settings = client.configure(**given) if given else client.settings()
    if json:
        print_json(settings)
        return
    for name, hint in get_type_hints(type(settings), include_extras=True).items():
        value = getattr(settings, name)
        text = f"{name}={round(value, 6) if isinstance(value, float) else value}"
        print(shown(f"{text:<28}  {hint.__metadata__[-1].description}"))


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"
