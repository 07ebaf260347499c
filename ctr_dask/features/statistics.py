"""What is learned from the training rows before any model is: moments and frequencies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, pairwise

import numpy as np

from ctr_dask.common.summaries import Moments
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.matrix_kernels import MEAN, ONE_HOT_NORM, PRECISION, count_columns
from ctr_dask.features.rows import Rows
from ctr_dask.settings.features import FeatureSettings

BUCKETS_PER_DEVIATION = 3
MOST_CROSSES = 5000
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Statistics:
    """A mergeable summary of training rows.

    Attributes
    ----------
    label_weights
        The summed row weights of each class; for regression, of all rows and then of the target.
    counts
        How often each matrix column holds a value.
    """

    rows: int
    label_weights: np.ndarray
    moments: Moments
    counts: np.ndarray

    @classmethod
    def of(
        cls,
        chunks: Iterable[tuple[Rows, np.ndarray]],
        featurizer: Featurizer,
        n_classes: int,
        one_in: int = 1,
    ) -> "Statistics":
        """Summarise the rows at the index of each chunk. `n_classes` is 0 for regression.

        The moments and counts are estimated from `one_in` so many rows.
        """
        moments = Moments()
        counts = np.zeros(featurizer.n_columns, np.int32)
        n_rows, totals = 0, np.zeros(n_classes or 2)
        for rows, index in chunks:
            n_rows += len(index)
            totals += label_weights(rows, index, n_classes)
            if one_in > 1:
                # Multiples of the golden ratio spread evenly, and follow no period in the log.
                turns = rows.positions[index].view(np.uint64) * GOLDEN
                index = index[turns < np.uint64(2**64 // one_in)]
            moments = moments.merge(Moments.of(featurizer.numbers(rows), index=index))
            for matrix in featurizer.matrices(rows, index):
                count_columns(matrix.indices, counts)
        counts *= one_in
        return cls(n_rows, totals, moments, counts)

    def merge(self, other: "Statistics") -> "Statistics":
        rows = self.rows + other.rows
        # Half the memory while no count can overflow, even with a slot hit often in one row.
        counts = np.add(self.counts, other.counts, dtype=np.int32 if rows < 1 << 26 else np.int64)
        labels = self.label_weights + other.label_weights
        return Statistics(rows, labels, self.moments.merge(other.moments), counts)


def label_weights(rows: Rows, index: np.ndarray, n_classes: int) -> np.ndarray:
    """The `Statistics.label_weights` of the rows at `index`."""
    labels, weights = rows["label"][index], rows.get("weight")
    weights = None if weights is None else weights[index]
    if n_classes:
        return np.bincount(labels, weights, minlength=n_classes)
    weights = np.ones(len(index)) if weights is None else weights
    return np.array([weights.sum(), (weights * labels).sum()])


def draft_featurizer(sample: Rows, encoding: Encoding, settings: FeatureSettings) -> Featurizer:
    """A featurizer whose buckets, and for now whose scaling, come from sampled training rows.

    With the buckets placed beforehand, one pass gives both the moments and every frequency.
    """
    course = settings.recipe == "course"
    named = () if settings.crosses == "auto" else settings.crosses  # Unless a pilot has found any.
    if course and (named or settings.min_count > 1 or encoding.bags):
        raise InputError(
            'The "course" recipe has no crosses, minimum count or multi-valued columns. '
            "Drop those settings, or use --set features.recipe=default."
        )
    n_fields = len(encoding.tokens) + len(encoding.numbers)
    n_lists = 0 if encoding.verbatim else len(encoding.bags)
    crosses = _crosses(named, encoding.fields, n_fields)
    draft = Featurizer(
        n_tokens=len(encoding.tokens),
        bits=settings.bits,
        scaling=np.zeros((4, len(encoding.numbers)), np.float32),
        crosses=crosses,
        n_lists=n_lists or len(encoding.bags) * any(cross[-1] >= n_fields for cross in crosses),
        missing=encoding.empty if course else None,
    )
    for place, name in enumerate(encoding.bags):
        if encoding.schema[name].one_hot and len(sample):
            size = np.minimum(sample.bag_sizes()[:, place], ONE_HOT_NORM**2).mean()
            draft = replace(draft, one_hot=place, one_hot_size=max(round(size), 1))
    moments = Moments.of(draft.numbers(sample))
    mean, precision = moments.mean, _precision(moments)
    scaling = [mean, precision, mean, BUCKETS_PER_DEVIATION * precision]
    return replace(draft, scaling=np.array(scaling, np.float32))


def with_moments(featurizer: Featurizer, moments: Moments) -> Featurizer:
    # Rounding to float32 also removes all trace of the order in which partitions were summed.
    scaling = featurizer.scaling.copy()
    scaling[MEAN] = np.where(moments.weight, moments.mean, scaling[MEAN])
    scaling[PRECISION] = _precision(moments)
    return replace(featurizer, scaling=scaling)


def _precision(moments: Moments) -> np.ndarray:
    """1 / the standard deviation, or 1 for a constant column, as in `StandardScaler`."""
    deviation = np.sqrt(moments.variance)
    return 1 / np.where(deviation > 1e-7 * np.abs(moments.mean), deviation, 1.0)


def with_rare_folded(featurizer: Featurizer, counts: np.ndarray, min_count: int) -> Featurizer:
    rare = np.zeros(featurizer.n_columns, np.bool_)
    rare[featurizer.slots] = counts[featurizer.slots] < min_count
    return replace(featurizer, rare=rare)


def _crosses(named: Sequence[str], fields: list[str], n_single: int) -> tuple[tuple[int, ...], ...]:
    if named == "all":
        crosses: list[tuple[int, ...]] = list(combinations(range(n_single), 2))
    else:
        crosses = sorted({_cross(cross, fields) for cross in named})
    if len(crosses) > MOST_CROSSES:
        raise InputError(
            f"features.crosses makes {len(crosses):,} crosses and the limit is {MOST_CROSSES:,}. "
            'Name those that matter, such as ["site:device"].'
        )
    return tuple(crosses)


def _cross(cross: str, fields: list[str]) -> tuple[int, ...]:
    places = {name.strip().casefold(): place for place, name in enumerate(fields)}
    places |= {name: place for place, name in enumerate(fields)}
    parts = cross.split(":")
    # A column's own name may hold a colon, so every way to cut the text is tried.
    for cuts in chain(*(combinations(range(1, len(parts)), n) for n in (1, 2))):
        names = [":".join(parts[a:b]) for a, b in pairwise((0, *cuts, len(parts)))]
        found = {places.get(name, places.get(name.strip().casefold(), -1)) for name in names}
        if len(found) == len(names) and -1 not in found:
            return tuple(sorted(found))
    raise InputError(
        f"features.crosses: {cross!r} is not two or three feature columns joined by colons. "
        f"The columns are: {', '.join(fields)}."
    )
