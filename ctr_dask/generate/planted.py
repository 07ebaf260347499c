"""The known model behind a generated log's labels."""

import math

import numpy as np

from ctr_dask.common.jit import kernel
from ctr_dask.generate.shape import COLUMNS, FIRST_TOKEN, MISSING, draw_values

SINGLE_DEVIATION = 1.35  # Of a row's single effects together, in log odds.
PAIR_DEVIATION = 0.53
RANK = 4
LEVELS = 4096  # Values of a column with an effect of their own; rarer tokens borrow one.
RARE_STRENGTH = 0.25  # Tokens too rare to learn would only add noise.
PAIRED_LEVELS = 32  # Only values this common have factors, so that they can be learned.
PAIRED_COLUMNS = FIRST_TOKEN - 1 + np.array([1, 2, 5, 6, 8, 14, 17, 20, 23, 25])
DRIFT = 0.04  # Radians a day by which the single effects turn.
PILOT_ROWS = 2**16


class PlantedModel:
    """A softmax over single effects and a factorization machine's pairwise effects.

    Class 0 scores 0, so with two classes this is a logistic model. Scales and intercepts are
    set on a pilot sample, so that every seed gives a log about as hard as the real one.
    """

    def __init__(self, seed: int, click_rate: float, day: int, classes: int) -> None:
        # RandomState's streams are frozen, so a seed outlives NumPy's versions.
        random = np.random.RandomState(np.random.MT19937(seed))
        pilot = draw_values(np.random.PCG64([seed, 0]), PILOT_ROWS, day)
        self.effects = np.stack([_effects(random, day) for _ in range(1, classes)])
        self.factors = np.stack([_factors(random, pilot) for _ in range(1, classes)])

        single, pair = _scores(pilot, self.effects, self.factors)
        self.single_scale = SINGLE_DEVIATION / single.std(axis=1, keepdims=True)
        self.pair_scale = PAIR_DEVIATION / pair.std(axis=1, keepdims=True)
        # Leaving out a normal term flattens a logistic curve (the probit approximation).
        self.alone_scale = self.single_scale / math.sqrt(1 + math.pi * PAIR_DEVIATION**2 / 8)

        shares = 1 / np.arange(1, classes)
        shares = np.append(1 - click_rate, click_rate * shares / shares.sum())
        self.intercepts = _intercepts(single * self.single_scale + pair * self.pair_scale, shares)
        self.alone_intercepts = _intercepts(single * self.alone_scale, shares)

    def probabilities(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Classes by rows: under the whole model, and under its single effects alone."""
        single, pair = _scores(values, self.effects, self.factors)
        return (
            _softmax(single * self.single_scale + pair * self.pair_scale + self.intercepts),
            _softmax(single * self.alone_scale + self.alone_intercepts),
        )


def _effects(random: np.random.RandomState, day: int) -> np.ndarray:
    """The effect of each level of each column on one class."""
    levels = np.arange(LEVELS)
    strength = random.uniform(0.3, 1, (COLUMNS, 1))
    size = np.log(1 + np.where(levels < LEVELS // 2, levels, (levels - LEVELS // 2 + 8) * 256))

    def draw() -> np.ndarray:
        effects = random.standard_normal((COLUMNS, LEVELS))
        slope, wave, phase = random.standard_normal((3, FIRST_TOKEN, 1))
        effects[:FIRST_TOKEN, 1:] = (0.5 * slope * size + wave * np.sin(size + 3 * phase))[:, 1:]
        return strength * effects

    return (math.cos(DRIFT * day) * draw() + math.sin(DRIFT * day) * draw()).astype(np.float32)


def _factors(random: np.random.RandomState, pilot: np.ndarray) -> np.ndarray:
    """Factors with mean 0 over rows, so that single effects cannot stand in for the pairs."""
    factors = np.zeros((len(PAIRED_COLUMNS), PAIRED_LEVELS + 1, RANK))
    for vectors, column in zip(factors, PAIRED_COLUMNS, strict=True):
        levels = np.minimum(pilot[:, column] - MISSING, PAIRED_LEVELS)
        seen = np.bincount(levels, minlength=PAIRED_LEVELS)[:PAIRED_LEVELS]
        drawn = random.standard_normal((PAIRED_LEVELS, RANK))
        vectors[:-1] = drawn - np.average(drawn, axis=0, weights=seen)
    return factors.astype(np.float32)


@kernel
def _scores(values: np.ndarray, effects: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The single and the pairwise score of each class but the first, for each row."""
    scores = np.empty((2, len(effects), len(values)))
    for outcome in range(len(effects)):
        for row in range(len(values)):
            single = 0.0
            for column in range(FIRST_TOKEN):
                level = values[row, column] - MISSING
                if level >= LEVELS // 2:  # Large counts share a level among 256 neighbours.
                    level = min(LEVELS // 2 - 8 + (level >> 8), LEVELS - 1)
                single += effects[outcome, column, level]
            for column in range(FIRST_TOKEN, COLUMNS):
                level = values[row, column] - MISSING
                strength = 1.0 if level < LEVELS else RARE_STRENGTH
                single += strength * effects[outcome, column, (level + (level >> 24)) % LEVELS]
            pair = 0.0
            for factor in range(RANK):
                earlier = 0.0
                for field, column in enumerate(PAIRED_COLUMNS):
                    level = min(values[row, column] - MISSING, PAIRED_LEVELS)
                    pair += earlier * factors[outcome, field, level, factor]
                    earlier += factors[outcome, field, level, factor]
            scores[0, outcome, row], scores[1, outcome, row] = single, pair
    return scores


def _softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.vstack([np.ones(scores.shape[1]), np.exp(scores)])
    return odds / odds.sum(axis=0)


def _intercepts(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The intercepts that give each class its share of the rows."""
    intercepts = -scores.mean(axis=1, keepdims=True)
    for _ in range(20):
        shortfall = np.log(shares / _softmax(scores + intercepts).mean(axis=1))
        intercepts += (shortfall[1:] - shortfall[0])[:, None]
    return intercepts
