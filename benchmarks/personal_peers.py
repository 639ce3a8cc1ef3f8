"""What a team would use instead of the personal model. Each is given the whole table in advance, to bin it well."""

import numpy as np
from personal_worlds import World, is_number
from scipy.optimize import isotonic_regression
from scipy.stats import rankdata

_RECENT_ROUNDS = 15


def binned(world: World, bins: int) -> np.ndarray:
    """Customer by attribute: a level, or a quantile bin."""
    columns = []
    for column in world.attributes.values():
        if is_number(column) and len(np.unique(column)) > bins:
            column = (rankdata(column, "min") - 1) * bins // len(column)
        columns.append(np.unique(column, return_inverse=True)[1])
    return np.column_stack(columns)


class Refitted:
    """Fits each action's log again whenever the whole has grown by 8%. A positive counts as soon as it comes."""

    def __init__(self, world: World, seed: int, forgets: bool) -> None:
        self.rng, self.forgets, self.log, self.fitted = np.random.default_rng([seed, 2]), forgets, [], 0
        self.estimates, self.evidence = np.full(world.rates.shape, 0.5), np.zeros(world.rates.shape[1])

    def learn(self, now, customers, chosen, positive_at):
        self.log.append((customers, chosen, positive_at))
        if len(self.log) > 1.08 * self.fitted or self.forgets:
            kept = self.log[-_RECENT_ROUNDS:] if self.forgets else self.log
            customers, chosen, positive_at = map(np.concatenate, zip(*kept, strict=True))
            self.fitted, self.evidence = len(self.log), np.bincount(chosen, minlength=len(self.evidence))
            for action in np.flatnonzero(self.evidence):
                own = chosen == action
                self.estimates[:, action] = self.fit(customers[own], (positive_at[own] <= now) * 1.0)

    def choose(self, now, customers, live):
        """Pega's draw, from a Beta around the propensity p: Beta(1 + pE, 1 + (1 - p)E)."""
        rates, evidence = self.estimates[customers][:, live], self.evidence[live]
        return live[self.rng.beta(1 + rates * evidence, 1 + (1 - rates) * evidence).argmax(axis=1)]


class NaiveBayes(Refitted):
    """As Pega describes its adaptive models: binned predictors with an AUC over 0.52, and isotonic calibration."""

    def __init__(self, world, seed, forgets=False):
        super().__init__(world, seed, forgets)
        self.bins = binned(world, 6)

    def fit(self, customers, won):
        scores = np.zeros(len(self.bins))
        for column in self.bins.T if 0 < won.mean() < 1 else ():
            width = column.max() + 1
            good, bad = (np.bincount(column[customers], counted, width) for counted in (won, 1 - won))
            evidence = np.log((good + 1 / width) / (good.sum() + 1) * (bad.sum() + 1) / (bad + 1 / width))
            good, bad = good[order := evidence.argsort()], bad[order]
            if good @ (bad.cumsum() - bad / 2) > 0.52 * good.sum() * bad.sum():
                scores += evidence[column]
        seen, places, counts = np.unique(scores[customers], return_inverse=True, return_counts=True)
        rates = isotonic_regression(np.bincount(places, won) / counts, weights=counts).x
        return np.maximum(np.interp(scores, seen, rates), 0.5 / (len(won) + 1))


class LinUCB(Refitted):
    """Li, Chu, Langford and Schapire (2010), on ranks and one column for each level."""

    RIDGE, OPTIMISM = 300.0, 0.15

    def __init__(self, world, seed, forgets=False):
        super().__init__(world, seed, forgets)
        columns = [
            2 * rankdata(own) / len(own) if is_number(own) else own[:, None] == np.unique(own)
            for own in world.attributes.values()
        ]
        features = np.column_stack(columns)
        # The constant column is large so that the ridge spares it.
        self.features = np.insert(features - features.mean(axis=0), 0, self.RIDGE**0.5, axis=1)

    def fit(self, customers, won):
        everyone, seen = self.features, self.features[customers]
        covariance = np.linalg.inv(seen.T @ seen + self.RIDGE * np.eye(seen.shape[1]))
        spread = np.sqrt(((everyone @ covariance) * everyone).sum(axis=1))
        return everyone @ (covariance @ (won @ seen)) + self.OPTIMISM * spread

    def choose(self, now, customers, live):
        bounds = self.estimates[customers][:, live]
        return live[(bounds + 1e-9 * self.rng.random(bounds.shape)).argmax(axis=1)]


class LightGBM(Refitted):
    """One model for each action, stopped early on a fifth of its log."""

    def __init__(self, world, seed, forgets=False):
        super().__init__(world, seed, forgets)
        self.bins = binned(world, 32)
        self.text = [n for n, own in enumerate(world.attributes.values()) if not is_number(own)]

    def fit(self, customers, won):
        import lightgbm

        if min(won.sum(), len(won) - won.sum()) < 10:
            return (won.sum() + 0.5) / (len(won) + 1)
        held, rows = np.arange(len(won)) % 5 == 0, self.bins[customers]
        training = lightgbm.Dataset(rows[~held], won[~held], categorical_feature=self.text)
        settings = {"objective": "binary", "learning_rate": 0.15, "num_leaves": 6, "lambda_l2": 5}
        model = lightgbm.train(
            settings | {"verbose": -1, "num_threads": 1},
            training,
            200,
            [training.create_valid(rows[held], won[held])],
            callbacks=[lightgbm.early_stopping(8, verbose=False)],
        )
        return model.predict(self.bins, num_threads=1)


class VowpalWabbit:
    """Binned attributes crossed with the action. It learns from an impression once, when its window closes."""

    def __init__(self, world, seed, options):
        from vowpalwabbit import Workspace

        self.model = Workspace(f"--cb_explore_adf --quiet -b 20 -q ca {options}")
        self.rng, self.window, self.waiting = np.random.default_rng([seed, 2]), world.window, {}
        self.contexts = [
            "shared |c " + " ".join(f"{n}_{code}" for n, code in enumerate(row))
            for row in binned(world, 6).tolist()
        ]

    def choose(self, now, customers, live):
        self.lines = [f"|a a{action}" for action in live]
        chances = np.array([self.model.predict([self.contexts[n], *self.lines]) for n in customers.tolist()])
        ends = chances.cumsum(axis=1)
        self.places = (ends < self.rng.random((len(ends), 1)) * ends[:, -1:]).sum(axis=1)
        self.chances = chances[np.arange(len(ends)), self.places]
        return live[self.places]

    def learn(self, now, customers, chosen, positive_at):
        columns = customers, self.places, self.chances, -1 * np.isfinite(positive_at)
        self.waiting[now + self.window - 1] = (
            self.lines,
            list(zip(*(c.tolist() for c in columns), strict=True)),
        )
        lines, outcomes = self.waiting.pop(now, ([], []))
        for customer, place, chance, cost in outcomes:
            labelled = f"0:{cost}:{chance} {lines[place]}"
            self.model.learn([self.contexts[customer], *lines[:place], labelled, *lines[place + 1 :]])


_REGCB = "--regcbopt --mellowness 0.0001 --cb_min_cost -1 --cb_max_cost 0"
_SQUARECB = "--squarecb --gamma_scale 200 --gamma_exponent 0.5"


def peers(world: World) -> dict[str, list[tuple]]:
    """Each peer's class with each of its settings. Where tastes move, each also gets one that follows them."""
    drifts = world.later_rates is not None
    forgets = (False, True) if drifts else (False,)
    options = [f"{_SQUARECB} -l 0.1", f"{_REGCB} -l 0.1", f"{_REGCB} -l 0.3"]
    options += [f"{_SQUARECB} -l 0.001 --sgd --power_t 0"] * drifts
    logged = {"Naive Bayes": NaiveBayes, "LinUCB": LinUCB, "LightGBM": LightGBM}
    return {name: [(kind, own) for own in forgets] for name, kind in logged.items()} | {
        "Vowpal Wabbit": [(VowpalWabbit, own) for own in options]
    }
