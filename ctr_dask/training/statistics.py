"""The statistics stage: from training rows to a finished featurizer."""

from dataclasses import dataclass, replace

import numpy as np

from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.statistics import (
    Statistics,
    draft_featurizer,
    with_moments,
    with_rare_folded,
)
from ctr_dask.training.problem import Problem

ENOUGH_ROWS = 6_000_000


@dataclass(frozen=True)
class TrainingStatistics:
    """A featurizer, and what is known of the training rows.

    Attributes
    ----------
    rows, label_weights
        As in `Statistics`, for this training's rows.
    counts
        How often each column holds a value, earlier trainings of the same model included.
    """

    featurizer: Featurizer
    rows: int
    label_weights: np.ndarray
    counts: np.ndarray

    def live_counts(self) -> np.ndarray:
        """The counts, but 0 for columns whose values go elsewhere."""
        rare = self.featurizer.rare
        return self.counts if rare is None else np.where(rare, 0, self.counts)


def compute_statistics(problem: Problem) -> TrainingStatistics:
    """Scan the training rows, once, or twice if rare tokens are folded."""
    features, train, start = problem.settings.features, problem.train, problem.start
    # A minimum count needs exact counts. Step sizes and scaling do not.
    one_in = (
        int(np.clip(train.expected_rows // ENOUGH_ROWS, 1, 8)) if features.min_count == 1 else 1
    )

    def scan(featurizer: Featurizer) -> Statistics:
        return train.scan("statistics", Statistics.of, featurizer, problem.n_classes, one_in)

    if start is None:
        featurizer = train.on_sample("statistics", draft_featurizer, problem.encoding, features)
    else:
        featurizer = replace(start.featurizer, rare=None)
    statistics = scan(featurizer)
    problem.check_labels(statistics.label_weights)
    if start is None:
        featurizer, counts = with_moments(featurizer, statistics.moments), statistics.counts.copy()
    else:
        counts = np.add(statistics.counts, start.counts, dtype=np.int64)
    if features.min_count > 1:
        featurizer = with_rare_folded(featurizer, counts, features.min_count)
        counts[featurizer.shared] += scan(featurizer).counts[featurizer.shared]
    labels = statistics.label_weights
    if problem.encoding.schema.named("weight"):
        # The last bits of a sum of fractions depend on which worker held which rows.
        labels = labels.astype(np.float32).astype(np.float64)
    return TrainingStatistics(featurizer, statistics.rows, labels, counts)
