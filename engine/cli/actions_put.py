"""`engine actions put` and `set`: they show what changes, and drop no guard unasked."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from engine.cli.options import Json, client_of, connected, pairs, print_json, shown
from engine.cli.tables import counted, reads_file
from engine.errors import BadInput

if TYPE_CHECKING:
    from engine.config import Config
    from engine.core.catalogue.differences import Difference
    from engine.files.source import Source

_LISTED = 50
_RISKS = {
    "removal": "It would remove or reset what is set now. To change some fields and keep the rest, use "
    "`engine actions set`; if you mean to remove them, give --allow-removal to `engine actions put`.",
    "resume": "It would bring back what has been paused or retired. Leave `status` out of the file; or, if you "
    "mean to, give --allow-resume to `engine actions put`.",
}


@connected
@reads_file
def put(
    config: Config,
    file: Annotated[Source, Argument(help="JSON, JSON Lines, CSV or Parquet; `-` is standard input.")],
    allow_removal: Annotated[
        bool,
        Option(
            "--allow-removal", help="Remove the rules, budgets and other fields that the file leaves out."
        ),
    ] = False,
    allow_resume: Annotated[
        bool, Option("--allow-resume", help="Let the file's `status` bring back paused and retired actions.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the file and show the changes; put nothing.")
    ] = False,
    json: Json = False,
) -> None:
    """Add actions and products, or replace them, and show what changes. A file with a bad one changes nothing.

    The least that an action needs: `{"action_id": "gold-card", "channel": "web", "direction": "inbound"}`.
    A record with a `product_id` and no `action_id` is a product.
    In a table, spell inner fields as `budget.max` or `prior.positives`, and write `eligibility` as JSON.
    Counts are kept, and so is the status unless you give one.
    """
    from engine.files.messages import Messages
    from engine.files.sending import planned_puts

    with client_of(config) as client:
        plan = planned_puts(Messages(file, "actions"), client.catalogue())
        refuse_risks(plan.differences, removal=allow_removal, resume=allow_resume)
        if not dry_run:
            client.put_actions(plan.actions)
    if json:
        changes = {"changes": plan.differences} if plan.differences else {}
        print_json({"put": plan.count, "new": plan.new} | changes | ({"dry_run": True} if dry_run else {}))
        return
    changed = len({(own.action_id, own.product_id) for own in plan.differences})
    counts = f"{plan.new:,} new, {changed:,} changed, {plan.count - plan.new - changed:,} unchanged"
    verb = "Dry run: would put" if dry_run else "Put"
    kinds = [counted(plan.count - plan.products, "action"), counted(plan.products, "product")]
    print(
        *change_lines(plan.differences),
        f"{verb} {' and '.join(kinds[: 1 + bool(plan.products)])}: {counts}.",
        sep="\n",
    )


@connected
def set_fields(
    config: Config,
    action_id: Annotated[str, Argument(help="An action or a product that has been put.")],
    changes: Annotated[list[str], Argument(metavar="FIELD=VALUE...", show_default=False)],
    product: Annotated[bool, Option("--product", help="The product, if an action has its id too.")] = False,
    json: Json = False,
) -> None:
    """Change some fields of an action or a product, and keep the rest.

    For example: `engine actions set gold-card value=150 budget.max=5000 ends_at=2027-03-01`.
    A time without an offset is in UTC. Write `eligibility` as JSON. `FIELD=null` removes a field.
    """
    import msgspec

    from engine.core.catalogue.differences import differences
    from engine.core.catalogue.settings import setting_name

    fields = {
        (field := setting_name(name)): _value(field, text) for name, text in pairs(changes, "set").items()
    }
    if len(fields) < len(changes):
        raise BadInput("a field is given twice")
    with client_of(config) as client:
        catalogue = client.catalogue()
        product |= catalogue.has_product(action_id) and action_id not in catalogue.slots
        current = catalogue.products.get if product else catalogue.get
        old = current(action_id)
        (client.set_product if product else client.set_action)(action_id, fields)
        new = current(action_id)
    found = [msgspec.structs.replace(d, risk=None) for d in differences(old, new, new)] if new else []
    if json:
        print_json({"changes": found})
    else:
        print(*change_lines(found) or ["Nothing changed."], sep="\n")


def refuse_risks(differences: list[Difference], *, removal: bool = False, resume: bool = False) -> None:
    allowed = {None: True, "removal": removal, "resume": resume}
    if risky := [difference for difference in differences if not allowed[difference.risk]]:
        advice = [text for risk, text in _RISKS.items() if any(d.risk == risk for d in risky)]
        raise BadInput(
            "\n".join(["nothing was put, because of these changes:", *change_lines(risky), *advice])
        )


def _value(name: str, text: str) -> Any:
    """JSON if it is that, and otherwise text."""
    import msgspec

    if not text.strip():  # as an unset shell variable gives
        raise BadInput(f"{name}= has no value; to remove the field, write {name}=null")
    if name in ("starts_at", "ends_at") and "-" in text:
        try:
            time = datetime.fromisoformat(text.strip())
        except ValueError:
            raise BadInput(f"{name}: write {text!r} like 2027-03-01, or 2027-03-01T12:00+01:00") from None
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        if text.lstrip().startswith(("[", "{")):
            raise BadInput(f"{name} is not JSON: {error}") from None
        return text


def change_lines(differences: list[Difference]) -> list[str]:
    lines = [
        shown(f"  {d.action_id or d.product_id}: " + "{} {} -> {}".format(*d.worded()))
        for d in differences[:_LISTED]
    ]
    more = len(differences) - _LISTED
    return lines + ([f"  and {more:,} more; --json lists all that a put changes"] if more > 0 else [])
