"""The names that a column may go by, in every command. The usual name comes first."""

from engine.files.table import Column, Names, Table

CUSTOMER = ("customer_id", "customer", "subject_id", "user_id", "pySubjectID")
ACTION = ("action_id", "action", "arm", "variant", "treatment")
REQUEST = ("request_id", "interaction_id", "pxInteractionID")
OUTCOME = ("outcome", "response", "clicked", "click", "converted", "reward", "pyOutcome")
TIME = ("time", "timestamp", "event_time", "datetime", "date")
"""These do not say whose time they hold."""
IMPRESSION_TIME = ("impression_time", "shown_at", "sent_at", "sent_date", "decision_time", "pxDecisionTime")
RESPONSE_TIME = (
    "response_time",
    "outcome_time",
    "responded_at",
    "response_date",
    "clicked_at",
    "sale_date",
    "sold_at",
    "pxOutcomeTime",
)

PRODUCT = ("product_id", "product")

_BY_FIELD = {names[0]: names for names in (CUSTOMER, ACTION, REQUEST, OUTCOME, TIME, PRODUCT)}


def of(field: str) -> Names:
    return _BY_FIELD.get(field, (field,))


def impression_time(table: Table) -> Column | None:
    return table.find(*IMPRESSION_TIME, *TIME)


def response_time(table: Table, *, rows_are_responses: bool) -> Column | None:
    """A plain `date` is the response's if the rows are responses, or if another column is the impression's."""
    plain = TIME if rows_are_responses or table.find(*IMPRESSION_TIME) else ()
    return table.find(*RESPONSE_TIME, *plain)
