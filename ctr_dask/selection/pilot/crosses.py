"""Choosing crosses: pairs are screened on some rows, and kept if they clearly help on others."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctr_dask.features.matrix import Featurizer
from ctr_dask.selection.pilot.rehearsal import Difference, Outcome, Sample
from ctr_dask.selection.pilot.screening import Pair, Screen

MOST_VISITS = 150_000_000  # Pairs times rows. A wide log gives up rows, and then fields.
MOST_FIELDS = 100
CHUNK_ROWS = 8192
# As shares of the log loss: what a pair must promise, and what the kept ones must gain together.
LEAST_PROMISE, LEAST_GAIN = 1e-4, 1.5e-3
ERRORS = 2.5  # Standard errors of that gain.
# The `Pair.agreement` of pairs that are tried first, and of those that may then be added.
SURE, LIKELY = 4.5, 2.0


class Crosses(NamedTuple):
    """The chosen `pairs` of fields out of so many `screened`, and their `gain` over none."""

    pairs: list[tuple[int, int]]
    screened: int
    gain: Difference | None = None


def promising(
    sample: Sample, featurizer: Featurizer, margins: np.ndarray, most: int
) -> "Shortlists":
    """Screen the pairs, given a linear model's log odds for each of the sample's rows."""
    fields = np.arange(featurizer.n_fields)
    if len(fields) > MOST_FIELDS:
        # Fields that matter in a cross nearly always matter alone too.
        index = np.arange(min(len(sample.rows), MOST_VISITS // math.comb(MOST_FIELDS, 2)))
        flat = np.full(len(margins), np.median(margins))
        alone = _screen(sample, featurizer, fields, index, flat).alone
        fields = np.sort(np.argsort(alone, kind="stable")[-MOST_FIELDS:])
    n_pairs = math.comb(len(fields), 2)
    losses = np.logaddexp(0, np.where(sample.rows["label"], -margins, margins))
    least = LEAST_PROMISE * np.average(losses, weights=sample.weights)

    def among(index: np.ndarray) -> list[Pair]:
        index = index[: MOST_VISITS // max(n_pairs, 1)]
        found = _screen(sample, featurizer, fields, index, margins).best(least * len(index), most)
        named = (pair._replace(fields=tuple(fields[[*pair.fields]].tolist())) for pair in found)
        return [pair for pair in named if pair.agreement > LIKELY]

    # The best of hundreds of pairs looks good by luck, so no fold's choice sees its own rows.
    folds = list(map(sample.rest, sample.held_out))
    first = among(folds[0])
    if len(folds) == 1 and len(first) in (0, most):  # A few more rows would change nothing.
        return Shortlists(first, [first], n_pairs)
    final = among(np.arange(len(sample.rows)))
    return Shortlists(final, [first, *map(among, folds[1:])] if final else [], n_pairs)


class Shortlists(NamedTuple):
    """The pairs to choose from, and those that each fold's training rows alone would give."""

    final: list[Pair]
    by_fold: list[list[Pair]]
    screened: int

    def confirmed(
        self,
        featurizer: Featurizer,
        without: Outcome,
        rehearse: Callable[[list[Featurizer]], Outcome],
    ) -> Crosses:
        """None, the sure pairs or all: more of them only if they clearly do better."""
        chosen, best, tried = Crosses([], self.screened), without, 0
        for agreement in SURE, LIKELY:
            pairs, *by_fold = (
                [pair.fields for pair in pairs if pair.agreement > agreement]
                for pairs in (self.final, *self.by_fold)
            )
            if len(pairs) > tried:
                tried = len(pairs)
                outcome = rehearse([replace(featurizer, crosses=tuple(each)) for each in by_fold])
                # Once pairs are known to matter, those next in line are likely to.
                needed = (1.0, LEAST_PROMISE) if chosen.pairs else (ERRORS, LEAST_GAIN)
                if outcome.gain_over(best).clear(*needed):
                    chosen, best = (
                        Crosses(pairs, self.screened, outcome.gain_over(without)),
                        outcome,
                    )
        return chosen


def _screen(
    sample: Sample,
    featurizer: Featurizer,
    fields: np.ndarray,
    index: np.ndarray,
    margins: np.ndarray,
) -> Screen:
    index, n_first = sample.halved(index)
    codes = np.empty((len(fields), len(index)), np.uint32)
    for at in range(0, len(index), CHUNK_ROWS):
        chunk = index[at : at + CHUNK_ROWS]
        codes[:, at : at + CHUNK_ROWS] = featurizer.codes(sample.rows, chunk)[:, fields].T
    chance = np.exp(-np.logaddexp(0, -margins[index]))
    gradients, curvatures = sample.rows["label"][index] - chance, chance * (1 - chance)
    if sample.weights is not None:
        # In the unit that makes the curvatures the gradients' variances, as they are for rows.
        weights = sample.weights[index]
        gradients, curvatures = weights * gradients, weights * curvatures
        unit = curvatures.sum() / np.square(gradients).sum()
        gradients, curvatures = unit * gradients, unit * curvatures
    return Screen(codes, gradients, curvatures, n_first)
