"""How much each of several click models should count in their blend."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ctr_dask.dataset.dataset import Chunks
from ctr_dask.metrics.calibration import MarginHistogram
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.training.family import Trial
from ctr_dask.training.problem import Problem
from ctr_dask.training.validation import telling_share

STEPS = 8  # Weights are tried in multiples of one over this.
LEAST_WEIGHT = 0.1  # A model that would count for less is not worth its time in scoring.


def blend_weights(problem: Problem, trials: Sequence[Trial]) -> list[float]:
    """The mean of all mixtures, each by its likelihood on the validation rows once calibrated.

    Many rows thus give the best mixture. Few give nearly equal weights, where the best would
    be noise.
    """
    assert problem.validation is not None
    steps = product(range(STEPS + 1), repeat=len(trials))
    mixtures = np.array([each for each in steps if sum(each) == STEPS]) / STEPS
    args = [trial.model for trial in trials], mixtures, problem.link
    share = telling_share(problem, trials[0].prior)
    found = problem.validation.scan("validate", _histograms, *args, share=share, cost=len(trials))
    rows = found[0].counts.sum() ** 2 / (found[0].squared_weights.sum() or 1.0)
    losses = rows * np.array([each.result()["log_loss"] or 0.0 for each in found])
    weights = np.average(mixtures, axis=0, weights=np.exp(losses.min() - losses))
    weights[weights < min(LEAST_WEIGHT, weights.max())] = 0
    return (weights / weights.sum()).round(2).tolist()


def _histograms(
    chunks: Chunks, scorers: list[Scorer], mixtures: np.ndarray, link: Link
) -> list[MarginHistogram]:
    margins, labels, weights = [], [], []
    for rows, index in chunks:
        margins.append(np.hstack([scorer.margins(rows, index) for scorer in scorers]))
        labels.append(rows["label"][index])
        weights.append(np.ones(len(index)) if rows.get("weight") is None else rows["weight"][index])
    scores, clicks, weight = map(np.concatenate, (margins, labels, weights))
    return [
        MarginHistogram.of(clicks, link.line((scores * mixture).sum(axis=1)), weight)
        for mixture in mixtures
    ]
