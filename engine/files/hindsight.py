"""Columns of a log of impressions that were not known before the decision.

A model that learned from them would predict the log well, and new customers badly.
"""

import re

from engine.files import names
from engine.files.profiles import Profile
from engine.files.table import Column, Table, key

_DECISION = {
    key(name)
    for name in ("rank", "propensity", "sampled_propensity", "priority", "reason", "probability", "shadow")
}
"""What a campaign writes about each offer, beside the fields of an impression."""
_OWN = {
    key(name)
    for own in (names.ACTION, names.OUTCOME, names.TIME, names.IMPRESSION_TIME, names.RESPONSE_TIME)
    for name in (*own, "group", "score", "position", *_DECISION)
}
_RESULTS = re.compile(
    "(response|outcome|order|sale|purchase|conversion|transaction)?(value|amount|revenue|spend|profit)(usd|eur|gbp)?"
    "|(is|was|has)?(opened|clicked|converted|responded|accepted|purchased|bought|bounced|delivered|unsubscribed)"
    "(at|on|date|time)?|(conversion|click|open)(date|time)?"
)


def offer_columns(table: Table) -> set[Column]:
    """A campaign's own columns, if this is a file of its offers. Its `priority` is no customer's priority."""
    found = {column for column in table.columns if key(column.name) in _DECISION}
    return found if any(key(column.name).endswith("propensity") for column in found) else set()


def is_hindsight(header: str, profile: Profile) -> bool:
    only_on_positives = profile.set_on_positives > 0 and not profile.set_on_others
    return only_on_positives or key(header) in _OWN or bool(_RESULTS.fullmatch(key(header)))
