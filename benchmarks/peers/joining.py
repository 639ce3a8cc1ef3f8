"""The Python peers' join: one event at a time, with no validation and no expiry."""

WINDOW_MS = 3_600_000
NEVER = 2**62
UNSEEN = (NEVER, NEVER, NEVER)
"""An id's earliest impression, positive and negative."""
NO_COUNTS = (0, 0, 0, 0)

_PLACE = {None: 0, "positive": 1, "negative": 2}


def merged(old, event):
    """The id's times with this event, or `None` if it changes nothing."""
    place = _PLACE[event.get("outcome")]
    if event["time"] >= old[place]:
        return None
    new = list(old)
    new[place] = event["time"]
    return new


def recounted(counts, old, new):
    was, now = _share(*old), _share(*new)
    return [counts[n] + now[n] - was[n] for n in range(4)]


def _share(shown, liked, disliked):
    if shown == NEVER:
        return NO_COUNTS
    positive = liked <= shown + WINDOW_MS
    return 1, positive, not positive and disliked != NEVER, not positive and liked != NEVER
