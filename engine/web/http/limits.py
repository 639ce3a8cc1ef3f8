"""Every stated limit of the HTTP server. `docs/reference/http.md` lists them for users."""

BODY_BYTES = 4_000_000
ITEMS = 10_000
ANSWER_PORTIONS = 8
"""Bounds one call's decisions: see `engine.core.deciding.portions`."""
BODY_S = 10
"""How long a caller may take to send a body."""
KAFKA_S = 10
"""How long a call may wait for Kafka, or for a channel's owner."""
CALLS, CALL_BYTES = 1_000, 32_000_000
"""How much may be under way at each stage: arriving, being decided here, and waiting for Kafka."""
ONE_ANSWER_BYTES, ANSWERS_BYTES = 25_000_000, 128_000_000
"""How large the decisions of one call could become, and those of all the calls that are under way."""
UNSENT_BYTES = 128_000_000
"""Finished answers that their callers have not yet read."""
READ_S = 10
"""How long a caller may go without reading any of its answer."""
CONNECTIONS = 4_000
"""Or as many as the limit on open files allows."""
LOG_BYTES = 64_000_000
"""Inbound decisions that Kafka has not yet taken."""
