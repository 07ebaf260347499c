import json
from functools import reduce

import numpy as np
import pytest


@pytest.fixture
def summarise():
    """Summarise columns in `parts` partitions and merge them, with an empty one at each end."""

    def summarise(kind, *columns, parts=7, **options):
        slices = np.array_split(np.arange(len(columns[0])), parts)
        nothing = slices[0][:0]
        summaries = (
            kind.of(*(None if c is None else c[rows] for c in columns), **options)
            for rows in (nothing, *slices, nothing)
        )
        return reduce(kind.merge, summaries)

    return summarise


@pytest.fixture
def clicks():
    """Labels and their true probabilities."""

    def clicks(rows, shift=-1.2, seed=0):
        rng = np.random.default_rng(seed)
        p = 1 / (1 + np.exp(-shift - 1.2 * rng.normal(size=rows)))
        return (rng.random(rows) < p).astype(np.int8), p

    return clicks


@pytest.fixture(params=["unweighted", "weighted"])
def weights(request):
    """Makes row weights, some of them 0, or None."""
    if request.param == "unweighted":
        return lambda rows: None
    return lambda rows: (np.random.default_rng(9).uniform(-0.3, 3, rows)).clip(0)


@pytest.fixture
def as_json():
    return lambda result: json.loads(json.dumps(result, allow_nan=False))
