"""One channel's active actions as arrays, with one column an action."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate, chain

import numpy as np

from engine.core.arrays import NEVER, Floats, Ints
from engine.core.catalogue import Catalogue
from engine.core.catalogue.conditions import failure
from engine.core.catalogue.products import product_of
from engine.core.deciding.chances import SharedChances
from engine.core.deciding.eligibility import Eligibility
from engine.core.deciding.personal import PersonalSampler
from engine.core.deciding.sampling import ThompsonSampler
from engine.core.learning.maturity import reach_cap
from engine.core.learning.personal.model import Model
from engine.core.learning.policies import POLICIES
from engine.core.messages import Belief, CheckedAction, Condition, Prior, ReachCap
from engine.core.suppression import Scopes

_NO_PRIOR = Prior(0.0, 0.0)
_SMALLEST_SHAPE = 1e-3
"""Keeps a Beta proper when taking away an old prior would leave nothing."""


class Snapshot:
    """The definitions are fixed, so a put needs a new snapshot. What is learned is patched in."""

    def __init__(self, catalogue: Catalogue, channel: str, rng: np.random.Generator) -> None:
        self.catalogue, self.settings, self.rng = catalogue, catalogue.settings, rng
        self._version, self._slots = catalogue.version, catalogue.channels[channel].slots
        self._outbound = channel in catalogue.outbound_channels
        in_force = dict(zip(self._slots, catalogue.in_force(self._slots), strict=True))
        active = [slot for slot, action in in_force.items() if action.status == "active"]
        self._actions = actions = [in_force[slot] for slot in active]
        self.channel = channel
        self.names = [action.action_id for action in actions]
        self.columns = {name: column for column, name in enumerate(self.names)}
        self.all_allowed = np.ones((1, len(actions)), np.bool_)
        self.paused = [action.action_id for action in in_force.values() if action.status == "paused"]
        self.metadata = [action.metadata for action in actions]
        self.worth: Floats = np.array([action.value * action.weight for action in actions])
        self.min_propensity: Floats = np.array([action.min_propensity or 0.0 for action in actions])
        self.starts_ms = np.array([action.starts_at or 0 for action in actions], np.int64)
        self.ends_ms = np.array([NEVER if a.ends_at is None else a.ends_at for a in actions], np.int64)
        self.eligibility = Eligibility([action.eligibility or () for action in actions])
        numbers: dict[str, int] = {}
        self.products = np.array([numbers.setdefault(product_of(a), len(numbers)) for a in actions], np.int64)
        sizes = np.bincount(self.products)
        self.best_needed: Ints = np.append(1, 1 + np.sort(sizes)[::-1].cumsum())[: len(sizes)]
        """How many of the best actions are sure to hold one product, two products, and so on."""
        self.hashes = catalogue.columns.hash[active, 0] if self._outbound else np.empty(0, np.uint64)
        self.any_minimum = bool(self.min_propensity.any())
        self.any_worthless = self.may_tie = not self.worth.all()
        self.policy = POLICIES[self.settings.policy]

        self._learned = np.ones((5, len(actions)))
        self.alpha, self.beta, self.propensity, self.score_scale, self.reach = self._learned
        self.sampler = ThompsonSampler(self.alpha, self.beta, self.worth, self.min_propensity, rng)
        self.personal: PersonalSampler | None = None
        self._active = np.array(active, np.int64)

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.catalogue, self._active.tolist())

    @cached_property
    def chances(self) -> SharedChances:
        return SharedChances(self.alpha, self.beta, self.worth, self.min_propensity)

    def failures(self, attributes: Mapping[str, object], names: Iterable[str]) -> dict[str, str]:
        """For each of these actions, the first condition that a customer fails, with the values that it saw."""
        conditions, starts, each = self._conditions
        passed = each.passed([attributes])[0].tolist()
        return {
            n: failure(conditions[passed.index(False, starts[self.columns[n]])], attributes) for n in names
        }

    @cached_property
    def _conditions(self) -> tuple[list[Condition], list[int], Eligibility]:
        """Those of all actions in one list, where each action's start, and a test of each on its own."""
        lists = [action.eligibility or [] for action in self._actions]
        conditions = list(chain.from_iterable(lists))
        return conditions, [0, *accumulate(map(len, lists))], Eligibility([[own] for own in conditions])

    def use(self, model: Model | None) -> None:
        """Only a policy that ranks by draws has a use for the personal model."""
        self.personal = None
        if model and self.names and self.policy.by_priority:
            self.personal = PersonalSampler(model, self._active, self.rng)
            self.personal.learn(self.alpha, self.beta, self.propensity)

    def is_stale(self) -> bool:
        newest_put = max(map(self.catalogue.action_versions.__getitem__, self._slots))
        return (
            max(newest_put, self.catalogue.settings_version, self.catalogue.products_version) > self._version
        )

    def learn(
        self, names: Iterable[str], beliefs: Mapping[str, Belief], caps: Mapping[str, ReachCap]
    ) -> bool:
        """Take these actions' beliefs and caps, and say if any is active. One without gets its prior and the floor."""
        known = [name for name in names if name in self.columns]
        if known:
            columns = [self.columns[name] for name in known]
            actions = map(self._actions.__getitem__, columns)
            learned = map(
                self._learned_of, actions, map(beliefs.get, known), map(caps.get, known), strict=True
            )
            self._learned[:, columns] = np.array(list(learned)).T
            self.sampler.changed(columns)
            # With a shape below 1, draws can round to exactly 0 or 1.
            self.may_tie = self.any_worthless or bool(self._learned[:2].min() < 1)
            vars(self).pop("chances", None)
            if self.personal:
                self.personal.learn(self.alpha, self.beta, self.propensity)
        return bool(known)

    def _learned_of(
        self, action: CheckedAction, belief: Belief | None, cap: ReachCap | None
    ) -> tuple[float, ...]:
        reach = reach_cap(action, cap.positives if cap else 0, self.settings).reach if self._outbound else 1.0
        alpha, beta, counted = (belief.alpha, belief.beta, belief.prior) if belief else (1.0, 1.0, None)
        scale = belief.score_scale if belief and self.policy.corrects_scores else 1.0
        if belief and counted == action.prior:
            return alpha, beta, belief.propensity, scale, reach
        # The put is in force at once, though the belief that includes its prior is still on its way.
        new, old = action.prior or _NO_PRIOR, counted or _NO_PRIOR
        alpha = max(alpha + new.positives - old.positives, _SMALLEST_SHAPE)
        beta = max(beta + new.negatives - old.negatives, _SMALLEST_SHAPE)
        return alpha, beta, alpha / (alpha + beta), scale, reach
