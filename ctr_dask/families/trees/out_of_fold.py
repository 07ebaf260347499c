"""The table that trees learn from, in which no value was computed from its own row's label."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ctr_dask.dataset.dataset import Chunks
from ctr_dask.dataset.split import scatter
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.rates import TokenCounts, rated_crosses, weights_of
from ctr_dask.features.rows import Rows
from ctr_dask.features.statistics import draft_featurizer
from ctr_dask.models.trees.estimators import TreeRows
from ctr_dask.scoring.scorers import MatrixScorer
from ctr_dask.scoring.trees import TreeInputs
from ctr_dask.selection.search import fit
from ctr_dask.training.family import Candidate, Streaming
from ctr_dask.training.problem import Problem

N_FOLDS = 5
# Streams of the hash, clear of the split's own: a caller may be cross-validating already.
INNER_FOLDING, SAMPLING = 1 << 32, (1 << 32) + 1

SAMPLE_ROWS, SAMPLE_BYTES = 1_000_000, 256 << 20
FULL_ENOUGH = 0.9  # Another fold costs another linear model, too much for a few more rows.
VALIDATION_SHARE = 0.15  # Of the sample's size.


@dataclass(frozen=True)
class SamplePlan:
    """What decides the table. Candidates with equal plans share one."""

    sample_rows: int | None
    linear: Streaming | None
    numbers_only: bool


@dataclass(frozen=True)
class TreeSample:
    """What trees learn from, and the inputs, from all training rows, that they will score with.

    Attributes
    ----------
    rows, label_weights, click_rate
        As in `TokenCounts`, for all training rows.
    epochs
        Those of the linear model, if there is one.
    """

    train: TreeRows
    validation: TreeRows | None
    inputs: TreeInputs
    rows: int
    label_weights: np.ndarray
    click_rate: float
    epochs: int | None


def tree_sample(problem: Problem, plan: SamplePlan) -> TreeSample:
    """Sample the training rows fold by fold, each with inputs learned from the other folds.

    A large log fills the sample from its first fold, and so needs only one extra linear model.
    """
    unit = problem.train.on_sample("statistics", _mean_weight) if _weighted(problem) else 1.0
    crossing = _crossing(problem, plan)
    counts = _count(problem, plan, unit, crossing)
    problem.check_labels(counts.label_weights)
    inputs, epochs = _learn_inputs(problem, plan, counts, crossing)
    n_rows, labels, click_rate = counts.rows, counts.label_weights, counts.click_rate
    del counts  # Large, as is each fold's.
    wanted = plan.sample_rows or min(SAMPLE_ROWS, SAMPLE_BYTES // (4 * inputs.width))

    folds: list[TreeRows] = []
    for number in range(N_FOLDS):
        room = wanted - sum(len(fold.labels) for fold in folds)
        if n_rows > wanted and room < (1 - FULL_ENOUGH) * wanted:
            break
        rest, fold = problem.train.fold(number, N_FOLDS, INNER_FOLDING)
        others = replace(problem.nested(f"fold{number}"), train=rest, validation=None).with_epochs(
            epochs
        )
        counts = _count(others, plan, unit, crossing)
        unaware, _ = _learn_inputs(others, plan, counts, crossing, inputs)
        share = min(1.0, room / max(n_rows - counts.rows, 1))
        del counts
        args = unaware, unit, share, problem.settings.seed
        folds.append(fold.scan("sample", _Sample.of, *args).first(room))

    validation = None
    if problem.validation is not None and plan.linear:
        most = round(VALIDATION_SHARE * max(wanted, SAMPLE_ROWS // 10))
        read = round(most / max(problem.validation.share, VALIDATION_SHARE))
        how = inputs, unit, most, problem.train.nonclicks
        validation = problem.validation.on_sample("sample", _held_out, *how, rows=read)
    return TreeSample(TreeRows.join(folds), validation, inputs, n_rows, labels, click_rate, epochs)


def _weighted(problem: Problem) -> bool:
    return problem.encoding.schema.weight is not None


def _mean_weight(sample: Rows) -> float:
    weights = sample["weight"][sample["weight"] > 0]
    return float(weights.mean()) if len(weights) else 1.0


def _crossing(problem: Problem, plan: SamplePlan) -> Featurizer | None:
    features = problem.settings.features
    if plan.numbers_only or not features.crosses:
        return None
    return rated_crosses(
        problem.train.on_sample("statistics", draft_featurizer, problem.encoding, features)
    )


def _count(
    problem: Problem, plan: SamplePlan, unit: float, crossing: Featurizer | None
) -> TokenCounts:
    encoding, bits = problem.encoding, problem.settings.features.bits
    if plan.numbers_only:
        bits = 0
    elif not encoding.bags:  # A small log needs few slots.
        fields = len(encoding.tokens) + (len(crossing.crosses) if crossing else 0)
        bits = min(bits, (4 * problem.train.source.n_rows * fields).bit_length())
    return problem.train.scan("statistics", TokenCounts.of, bits, unit, crossing)


def _learn_inputs(
    problem: Problem,
    plan: SamplePlan,
    counts: TokenCounts,
    crossing: Featurizer | None,
    like: TreeInputs | None = None,
) -> tuple[TreeInputs, int | None]:
    """The inputs that the problem's training rows give, and the linear model's epochs."""
    encoding, rates = problem.encoding, None if plan.numbers_only else counts.rates()
    shape = len(encoding.tokens), len(encoding.numbers), bool(encoding.bags)
    inputs = TreeInputs(*shape, rates, crossing=crossing)
    if plan.linear is None:
        return inputs, None
    if like and like.linear and not counts.label_weights.all():
        # These folds of a tiny log hold one class, so all that they can teach is a constant.
        odds = np.array([math.log(counts.click_rate / (1 - counts.click_rate))])
        constant = MatrixScorer(like.linear.featurizer, np.zeros_like(like.linear.weights), odds)
        return replace(inputs, linear=constant), None
    candidate = Candidate(plan.linear, numbers_only=plan.numbers_only)
    trial = fit(problem.nested(plan.linear.name), [candidate])
    assert isinstance(trial.scorer, MatrixScorer)
    return replace(inputs, linear=trial.scorer), trial.training["epochs"]


def _tabulate(rows: Rows, index: np.ndarray, inputs: TreeInputs, unit: float) -> TreeRows:
    return TreeRows(
        [inputs.table(rows, index)], rows["label"][index], weights_of(rows, index, unit)
    )


def _held_out(
    sample: Rows, inputs: TreeInputs, unit: float, most: int, nonclicks: float
) -> TreeRows | None:
    index = np.flatnonzero(weights_of(sample, np.arange(len(sample)), unit))[:most]
    table = _tabulate(sample, index, inputs, unit)
    # Validation rows keep all their non-clicks, so these are weighed down to match training.
    table.weights[table.labels == 0] *= nonclicks
    return table if len(index) else None


@dataclass(frozen=True)
class _Sample:
    """Rows picked by a hash of their positions, in pieces, each with those hashes."""

    pieces: list[tuple[np.ndarray, TreeRows]]

    @classmethod
    def of(
        cls, chunks: Chunks, inputs: TreeInputs, unit: float, share: float, seed: int
    ) -> "_Sample":
        pieces = []
        for rows, index in chunks:
            hashes = scatter(rows.positions[index], seed, SAMPLING)
            kept = (hashes <= share * 2.0**64) & (weights_of(rows, index, unit) > 0)
            pieces.append((hashes[kept], _tabulate(rows, index[kept], inputs, unit)))
        return cls(pieces)

    def merge(self, other: "_Sample") -> "_Sample":
        return _Sample(self.pieces + other.pieces)

    def first(self, most: int) -> TreeRows:
        """Up to `most` rows in the order of their hashes, which no layout of workers changes."""
        order = np.argsort(np.concatenate([hashes for hashes, _ in self.pieces]))
        table = TreeRows.join([table for _, table in self.pieces])
        # Filled piece by piece, since joining and then sorting would make one more copy.
        values = np.empty((len(order), table.values[0].shape[1]), np.float32)
        ends = np.cumsum([len(piece) for piece in table.values])
        for piece, places in zip(table.values, np.split(np.argsort(order), ends), strict=False):
            values[places] = piece
        return TreeRows([values[:most]], table.labels[order[:most]], table.weights[order[:most]])
