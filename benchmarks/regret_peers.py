"""Thompson sampling with a discount, and other libraries' bandits, as players of the simulated worlds.

None of the libraries knows a pending impression, so each gets the better of the two usual workarounds: an
impression counts as a failure at once, and a later positive takes the place of a failure. Slow libraries
decide for a sample of each step's requests, and the rest follow in proportion. They all play
worlds of one segment.
"""

import numpy as np

from engine.simulation.world import World

_SAMPLE = 200
_BLOCK = 100


class Discounted:
    """The impressions of k steps ago, and their positives, weigh `discount` ** k."""

    def __init__(self, world: World, discount: float):
        self.world, self.discount = world, discount
        self.rng = np.random.default_rng([world.seed, 2])
        self.shown, self.positives = np.zeros((2, *world.live.shape))

    def offer(self, step, positives):
        for positive in positives:
            self.positives[positive.step, positive.action] += 1
        live = np.flatnonzero(self.world.live[step])
        weights = self.discount ** np.arange(step)[::-1]
        won, shown = weights @ self.positives[:step, live], weights @ self.shown[:step, live]
        shape = (self.world.requests[step], len(live))
        draws = self.rng.beta(1 + won, 1 + shown - won, shape)
        self.shown[step] = np.bincount(live[draws.argmax(axis=1)], minlength=len(self.world.names))
        return self.shown[step][None]


class _Library:
    def __init__(self, world: World, *setting):
        self.world, self.rng = world, np.random.default_rng([world.seed, 2])
        self.unfed = np.zeros(len(world.names), int)
        self.live = []
        self.start(*setting)

    def offer(self, step, positives):
        wins = np.bincount([positive.action for positive in positives], minlength=len(self.unfed))
        failures = np.maximum(self.unfed - wins, 0)
        self.unfed -= wins + failures
        if fed := [(a, int(wins[a]), int(failures[a])) for a in self.live if wins[a] + failures[a]]:
            self.learn(fed)
        live, requests = np.flatnonzero(self.world.live[step]).tolist(), self.world.requests[step]
        self.replace(set(self.live) - set(live), sorted(set(live) - set(self.live)))
        self.live = live
        shares = self.shares() if step else np.ones(len(live))
        shown = np.zeros_like(self.unfed)
        shown[live] = self.rng.multinomial(requests, shares / shares.sum())
        self.unfed += shown
        return shown[None]

    def replace(self, gone, new):
        """Follow the catalogue; needed only by libraries that keep a list of arms."""

    def counted(self, choices):
        return np.bincount(choices, minlength=len(self.unfed))[self.live]


class VowpalWabbit(_Library):
    """Learns from blocks of up to 100 impressions, with their response rate as the reward."""

    GRID = tuple(
        (f"{explore} -l {rate} --power_t {power}",)
        for explore in ("--epsilon 0.03", "--squarecb --gamma_scale 100", "--squarecb --gamma_scale 1000")
        for rate, power in ((0.002, 0), (0.02, 0.5))
    )

    def start(self, flags):
        from vowpalwabbit import Workspace

        self.model = Workspace(f"--cb_explore_adf {flags} --quiet")

    def learn(self, fed):
        blocks = []
        for action, wins, failures in fed:
            total = wins + failures
            sizes = np.diff(np.linspace(0, total, -(-total // _BLOCK) + 1).astype(int))
            won = self.rng.multivariate_hypergeometric(sizes, wins)
            blocks += [(action, -hits / size, size) for hits, size in zip(won, sizes, strict=True)]
        for block in self.rng.permutation(len(blocks)):
            action, cost, size = blocks[block]
            # The weight of an example is one over its probability.
            self.model.learn([f"0:{cost}:{1 / size} |action a{action}"])

    def shares(self):
        return np.array(self.model.predict([f"|action a{action}" for action in self.live]))


class MabWiser(_Library):
    """`memory` refits on that many recent steps; 0 keeps everything."""

    GRID = (
        *(("ThompsonSampling", None, memory) for memory in (0, 50, 20)),
        *(("UCB1", 0.15, memory) for memory in (0, 50)),
        ("EpsilonGreedy", 0.05, 20),
    )

    def start(self, name, argument, memory):
        from mabwiser.mab import LearningPolicy

        self.policy = getattr(LearningPolicy, name)(*([] if argument is None else [argument]))
        self.memory, self.batches, self.model = memory, [], None

    def replace(self, gone, new):
        from mabwiser.mab import MAB

        if self.model is None:
            self.model = MAB(new, self.policy, seed=self.world.seed)
            return
        for action in new:
            self.model.add_arm(action)
        for action in gone:
            self.model.remove_arm(action)

    def learn(self, fed):
        counts = np.array(fed)
        sizes = counts[:, 1:].ravel()
        self.batches.append((counts[:, 0].repeat(2).repeat(sizes), np.tile([1, 0], len(fed)).repeat(sizes)))
        if self.memory and len(self.batches) > self.memory and len(self.batches) % 5 == 0:
            self.model.fit(*map(np.concatenate, zip(*self.batches[-self.memory :], strict=True)))
        else:
            self.model.partial_fit(*self.batches[-1])

    def shares(self):
        return self.counted(self.model.predict(np.zeros((_SAMPLE, 1))))


class River(_Library):
    """Learns from one event at a time. `memory` is a rolling window, in impressions of each action."""

    GRID = (
        *(("thompson", 0, memory) for memory in (0, 10_000)),
        *(("ucb", 0.15, memory) for memory in (0, 5_000)),
    )

    def start(self, name, delta, memory):
        from river import bandit, proba, stats, utils

        kind = proba.Beta if name == "thompson" else stats.Mean
        reward = utils.Rolling(kind, window_size=memory) if memory else kind()
        self.pulls = _SAMPLE // 2 if name == "thompson" else 5
        if name == "thompson":
            self.model = bandit.ThompsonSampling(reward, seed=self.world.seed)
        else:
            self.model = bandit.UCB(delta, reward, seed=self.world.seed)

    def learn(self, fed):
        for action, wins, failures in fed:
            for reward in (self.rng.permutation(wins + failures) < wins).tolist():
                self.model.update(action, reward)

    def shares(self):
        return self.counted([self.model.pull(self.live) for _ in range(self.pulls)])


class BayesianBandits(_Library):
    """Gamma-Poisson arms that decay each step. The prior is told the worlds' typical rate, 2%."""

    GRID = tuple(((2, 100), decay) for decay in (1, 0.98, 0.93))

    def start(self, prior, decay):
        self.prior, self.decay, self.model = prior, decay, None

    def replace(self, gone, new):
        from bayesianbandits import Arm, ContextualAgent, GammaRegressor, ThompsonSampling

        arms = [Arm(action, learner=GammaRegressor(*self.prior)) for action in new]
        if self.model is None:
            self.model = ContextualAgent(arms, ThompsonSampling(), random_seed=self.world.seed)
            return
        for arm in arms:
            self.model.add_arm(arm)
        for action in gone:
            self.model.remove_arm(action)

    def learn(self, fed):
        from bayesianbandits import StabilizedForgetting

        if self.decay < 1:
            self.model.decay(StabilizedForgetting(self.decay))
        for action, wins, failures in fed:
            weights = np.array([wins, failures], float)
            self.model.select_for_update(action).update(np.ones((2, 1), int), np.array([1, 0]), weights)

    def shares(self):
        draws = [arm.sample(np.ones((1, 1), int), size=_SAMPLE).ravel() for arm in self.model.arms]
        return self.counted(np.array([arm.action_token for arm in self.model.arms])[np.argmax(draws, axis=0)])


LIBRARIES = {
    "Vowpal Wabbit": VowpalWabbit,
    "MABWiser": MabWiser,
    "river": River,
    "bayesianbandits": BayesianBandits,
}
