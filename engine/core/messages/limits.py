"""Every stated limit on input. `docs/reference/messages.md` lists them for users."""

MESSAGE_BYTES = 1_000_000
ACTION_BYTES = 32_000
DECISION_BYTES = 8_000_000
ID_LENGTH = 256
NESTING = 32
ACTIONS = 100_000
"""Retired actions count too, since their counts are kept. There may be as many products."""
CHANNELS = 10_000
CANDIDATES = 20_000
"""Candidates, and scores, in one request."""
OFFERS = 1_000
"""The largest `limit` of a request."""
ATTRIBUTES = 1_000
LIST_ITEMS = 1_000
"""In one attribute."""
REASONS = 3
"""In one offer's `because`."""
CONDITIONS, CONDITION_DEPTH = 100, 5
"""Of one action or product; and the levels of `any` and `all`."""
CUSTOMER_EVENTS = 2_000
"""The latest events of one customer that attribution and `after_ignored` go by."""
BATCH_BYTES, BATCH_RECORDS = 64_000_000, 1_000_000
"""A producer's batch of records, once decompressed."""
AHEAD_MS = 86_400_000
"""How far a message's `time` may lie after its arrival."""
DURATION_MS = 3_660 * 86_400_000
