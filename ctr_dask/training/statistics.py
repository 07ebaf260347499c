"""The statistics stage: from training rows to a finished featurizer."""

from dataclasses import dataclass, replace

import numpy as np

from ctr_dask.dataset.blocks import spread_sample
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.statistics import (
    Statistics,
    draft_featurizer,
    with_moments,
    with_rare_folded,
)
from ctr_dask.settings import Settings
from ctr_dask.training.problem import Problem

# A large log's statistics come from an even sample: this share of it, and at least so many rows.
LARGE_LOG, LEAST_SHARE, FEWEST_ROWS = 1_000_000, 1 / 32, 250_000
FEWEST_OF_A_CLASS = 5000


@dataclass(frozen=True)
class TrainingStatistics:
    """A featurizer, and what is known of the training rows.

    Attributes
    ----------
    rows, label_weights
        As in `Statistics`, for this training's rows.
    counts
        How often each column holds a value, earlier trainings of the same model included.
    share
        The share of the rows from which all these were estimated.
    """

    featurizer: Featurizer
    rows: int
    label_weights: np.ndarray
    counts: np.ndarray
    share: float = 1.0

    def live_counts(self) -> np.ndarray:
        """The counts, but 0 for columns whose values go elsewhere."""
        rare = self.featurizer.rare
        return self.counts if rare is None else np.where(rare, 0, self.counts)


def sampled_share(settings: Settings, encoding: Encoding, training_rows: float) -> float:
    """The share of the log that the statistics start from."""
    features = settings.features
    # A minimum count needs exact counts, and a few heavy rows could outweigh any sample.
    exact = features.min_count > 1 or features.recipe == "course" or encoding.schema.weight
    # What 0.1.0 began must go on with the blocks and factors that it had.
    if exact or encoding.verbatim or training_rows <= LARGE_LOG:
        return 1.0
    return max(LEAST_SHARE, FEWEST_ROWS / training_rows)


def compute_statistics(problem: Problem) -> TrainingStatistics:
    """Scan the training rows, or a sample of them; twice if rare tokens are folded."""
    features, train, start = problem.settings.features, problem.train, problem.start
    share = sampled_share(problem.settings, problem.encoding, train.expected_rows)

    def scan(featurizer: Featurizer) -> Statistics:
        return train.scan("statistics", Statistics.of, featurizer, problem.n_classes, share=share)

    if start is None:
        featurizer = train.on_sample("statistics", draft_featurizer, problem.encoding, features)
    else:
        featurizer = replace(start.featurizer, rare=None)
    statistics = scan(featurizer)
    while (
        problem.n_classes
        and share < 1
        and (rarest := statistics.label_weights.min()) < FEWEST_OF_A_CLASS
    ):
        share = min(1.0, share * 1.5 * FEWEST_OF_A_CLASS / max(rarest, 100))
        statistics = scan(featurizer)
    if share < 1:
        n_rows = train.source.n_rows
        share = float(np.diff(spread_sample(n_rows, share * n_rows)).sum() / n_rows)
        counts = np.rint(statistics.counts * np.float32(1 / share)).astype(
            np.int32 if n_rows < 1 << 28 else np.int64
        )
        scaled = round(statistics.rows / share), statistics.label_weights / share
        statistics = Statistics(*scaled, statistics.moments, counts)
    problem.check_labels(statistics.label_weights)
    if start is None:
        featurizer, counts = with_moments(featurizer, statistics.moments), statistics.counts.copy()
    else:
        counts = np.add(statistics.counts, start.counts, dtype=np.int64)
    if features.min_count > 1:
        featurizer = with_rare_folded(featurizer, counts, features.min_count)
        counts[featurizer.shared] += scan(featurizer).counts[featurizer.shared]
    labels = problem.with_earlier(statistics.label_weights, statistics.rows)
    if problem.encoding.schema.named("weight"):
        # The last bits of a sum of fractions depend on which worker held which rows.
        labels = labels.astype(np.float32).astype(np.float64)
    return TrainingStatistics(featurizer, statistics.rows, labels, counts, share)
