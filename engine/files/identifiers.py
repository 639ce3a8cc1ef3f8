"""Columns that say who a customer is. They teach nothing about other customers, and should not be stored."""

import re

from engine.files import names
from engine.files.guesses import holds_numbers
from engine.files.profiles import Profile
from engine.files.table import key

_OWNER = (
    "(customer|cust|client|user|member|contact|account|acct|subscriber|person|primary|secondary"
    "|home|work|business|billing|shipping|mailing|postal)?"
)
_HEADERS = re.compile(
    _OWNER
    + "("
    + "|".join(
        (
            "(first|last|full|middle|given|family|maiden|display|sur|fore|nick|f|l)?name",
            "e?mail(addr|address)?",
            "(street|ip)?(addr|address)(line)?|street(name)?|ip",
            "(mobile|cell|tele)?phone(no|number)?|(mobile|cell|tel|fax)(no|number)?|msisdn",
            "(card|policy|contract|loyalty|order|invoice|passport|socialsecurity|house)?(id|no|nr|num|number)",
            "(crm|device|session|cookie|household|external|national|tax|transaction|store|product|campaign)id",
            "account|iban|ssn|passport|uuid|guid|dob|dateofbirth|birthdate|birthday",
        )
    )
    + r")\d?|index|row(id|no|num|number)?|unnamed\d+"
)
"""For a header's `key`."""
_LAST_WORD = re.compile(r"([\W_](?i:id|uuid|guid)|[a-z](Id|ID))\W*$")
_ID_COLUMNS = set(map(key, names.CUSTOMER + names.REQUEST))

_LEAST_VALUES = 20
"""With fewer, any column may happen to differ on every row."""
_NEARLY_ALL = 0.8
_ID_DIGITS = 8


def is_identifier(header: str, profile: Profile) -> bool:
    named = key(header) in _ID_COLUMNS or _HEADERS.fullmatch(key(header)) or _LAST_WORD.search(header)
    if named and profile.flags < profile.filled:  # a column `email` of yes and no is a consent
        return True
    if 2 * profile.contacts > profile.filled:
        return True
    if profile.values < _LEAST_VALUES or profile.personal < _NEARLY_ALL * profile.filled:
        return False
    if not holds_numbers(profile):
        return not profile.lists
    # Amounts differ from row to row too, but they neither count the rows nor all have the same length.
    counts_rows = profile.highest <= profile.values == profile.personal
    return profile.digits == profile.filled and (
        counts_rows or profile.shortest == profile.longest >= _ID_DIGITS
    )
