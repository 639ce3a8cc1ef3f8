"""What to expect of an action that exists only in a draft, and so has no belief."""

from collections.abc import Iterator, Mapping

import numpy as np

from engine.core.catalogue import Catalogue
from engine.core.learning.channels import Channels
from engine.core.learning.prior import pooled
from engine.core.messages import Belief


def guesses(catalogue: Catalogue, beliefs: Mapping[str, Belief]) -> Iterator[Belief]:
    """Its rate is taken to be like those of its channel. Only `adaptive` also draws as if it knew that."""
    for channel in catalogue.channels.values():
        names = [catalogue.actions[slot].action_id for slot in channel.slots]
        tried = [own for own in map(beliefs.get, names) if own and own.impressions]
        if tried and (new := [name for name in names if name not in beliefs]):
            rates, evidence = np.array([(own.propensity, own.evidence) for own in tried]).T
            usual = pooled(rates * evidence, evidence, Channels(np.zeros(len(tried), np.int64)))
            positives, trials = float(usual.positives[0]), float(usual.trials[0])
            alpha, beta = (
                (positives, trials - positives) if catalogue.settings.policy == "adaptive" else (1.0, 1.0)
            )
            for name in new:
                yield Belief(
                    action_id=name,
                    impressions=0,
                    positives=0,
                    negatives=0,
                    pending=0,
                    late=0,
                    orphans=0,
                    alpha=alpha,
                    beta=beta,
                    propensity=positives / trials,
                    low=0,
                    high=1,
                    peak_positives=0,
                    score_scale=1,
                )
