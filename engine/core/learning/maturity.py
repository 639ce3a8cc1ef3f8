"""How far an outbound action may reach while it gathers its first positives."""

from collections.abc import Iterable

from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.messages import Action, Belief, ReachCap


def reach_caps(beliefs: Iterable[Belief], catalogue: Catalogue) -> dict[str, ReachCap]:
    return {
        belief.action_id: reach_cap(action, belief.peak_positives, catalogue.settings)
        for belief in beliefs
        if (action := catalogue.get(belief.action_id))
    }


def reach_cap(action: Action, peak_positives: int, settings: Settings) -> ReachCap:
    """reach = min(1, floor + (1 - floor) x positives / threshold) for outbound actions, and 1 for inbound."""
    mature = peak_positives >= settings.maturity_threshold
    if mature or action.direction == "inbound":
        return ReachCap(str(action.action_id), peak_positives, 1.0, mature)
    floor = settings.maturity_floor if action.min_reach is None else action.min_reach
    reach = floor + (1.0 - floor) * peak_positives / settings.maturity_threshold
    return ReachCap(str(action.action_id), peak_positives, reach, mature)
