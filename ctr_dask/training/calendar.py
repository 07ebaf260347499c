"""Readying a model for the hours and weekdays that its rows so far did not cover."""

import copy
from dataclasses import replace

import numpy as np

from ctr_dask.features.encoding import Encoding
from ctr_dask.features.hashing import hash_tokens
from ctr_dask.features.parts import TIMES
from ctr_dask.training.family import Streaming
from ctr_dask.training.problem import State

VALUES = {"hour": 24, "weekday": 7}
RARE = 0.01  # Of the rows of the commonest value.


def with_whole_calendar(state: State, family: Streaming, encoding: Encoding) -> State:
    """The state, in which each hour or weekday that it lacks is the average of the others.

    As a new token, tomorrow's weekday would take the largest steps, in every row. It would then
    learn the day's luck, which belongs to calibration, and keep it for a week.
    """
    fields = [
        (f"{column}.{name}", VALUES[name])
        for column in encoding.schema.named("time")
        for name in TIMES.names
    ]
    for field, n_values in [] if state.featurizer.course else fields:
        hashes = hash_tokens(field, list(map(str, range(n_values))), encoding.verbatim)
        columns = state.featurizer.columns_of(hashes)
        known = state.counts[columns] >= RARE * state.counts[columns].max()
        if known.all():
            continue
        learned, counts = copy.deepcopy(state.learned), state.counts.copy()
        for array in counts, *family.by_column(learned):
            array[columns[~known]] = np.mean(array[columns[known]], axis=0)
        state = replace(state, learned=learned, counts=counts)
    return state
