"""The hours and weekdays that a model's rows have not covered, which start from the others.

Every row has one of each, so their weights hold a part of the intercept, and without one the level
would be off. As a new token, tomorrow's weekday would also take the largest steps: it would learn
the day's luck, which belongs to calibration, and bring it back a week later.
"""

from typing import NamedTuple

import numpy as np

from ctr_dask.features.encoding import Encoding
from ctr_dask.features.hashing import hash_tokens
from ctr_dask.features.matrix import Featurizer

VALUES = {"hour": 24, "weekday": 7}
RARE = 0.001  # Of the rows of the commonest value. Another token may share the column.


class Gap(NamedTuple):
    """The columns of one field's `known` values, and of its `lacking` ones."""

    known: np.ndarray
    lacking: np.ndarray

    def fill(self, array: np.ndarray) -> None:
        """In an array that has a row for each column."""
        array[self.lacking] = np.mean(array[self.known], axis=0)


def calendar_gaps(encoding: Encoding, featurizer: Featurizer, counts: np.ndarray) -> list[Gap]:
    """For a model whose columns have held values `counts` times."""
    gaps = []
    for column in [] if featurizer.course else encoding.schema.named("time"):
        for name, n_values in VALUES.items():
            tokens = list(map(str, range(n_values)))
            columns = featurizer.columns_of(
                hash_tokens(f"{column}.{name}", tokens, encoding.verbatim)
            )
            known = counts[columns] >= RARE * counts[columns].max()
            gaps += [] if known.all() else [Gap(columns[known], columns[~known])]
    return gaps
