"""The parts of `run`, for those who drive dask-ml's `Incremental` themselves."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.delayed import delayed
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.frames import FrameSource
from ctr_dask.dataset.source import SAMPLE_ROWS
from ctr_dask.dataset.split import PART_NAMES, Splitter, split_columns
from ctr_dask.errors import InputError
from ctr_dask.families.sgd import RATE_DECAY, SGD
from ctr_dask.features.encoding import Encoding, key_hashes
from ctr_dask.logs.frames import FEATURES, Reading, is_table, to_arrow
from ctr_dask.logs.opening import open_log
from ctr_dask.logs.tables import typed_batch
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.problem import Problem
from ctr_dask.training.recipe import Recipe
from ctr_dask.training.statistics import compute_statistics

Frame: TypeAlias = pd.DataFrame | dd.DataFrame

WITNESSES = 64  # Rows of a partition whose order is compared between computes.


def hash_split(
    frame: Frame, ratios: Sequence[float] = (70, 15, 15), seed: int = 0, keys: Sequence[str] = ()
) -> tuple[dd.DataFrame, ...]:
    """The training, validation and test rows of `run`, as three lazy Dask DataFrames.

    Without `keys` a row's part depends on its position, so the rows are counted now, in one
    pass. With `keys`, rows that agree in those columns stay together.

    Examples
    --------
    >>> [len(part) for part in hash_split(pd.DataFrame({"n": range(1000)}), (1, 0, 0))]
    [1000, 0, 0]
    """
    frame, keys = _checked(frame), [keys] if isinstance(keys, str) else keys
    settings = load_settings({"seed": seed, "split": {"ratios": ratios, "keys": keys}})
    splitter, reading, names = Splitter(settings.split, seed), None, tuple[str, ...]()
    if settings.split.keys:
        log = open_log(frame, need_label=False, extra=keys)
        names, _ = split_columns(settings.split, log.schema)
        reading = log.reading.only(names)
    with dask.config.set({"dataframe.convert-string": False}):
        if isinstance(frame, pd.DataFrame):
            frame = dd.from_pandas(frame, chunksize=SAMPLE_ROWS, sort=False)
        partitions = _partitions(frame)
        orders = (
            [None] * len(partitions) if names else dask.compute(*map(delayed(_order), partitions))
        )
        firsts = np.cumsum([0, *(order[0] if order else 0 for order in orders[:-1])]).tolist()
        pick = delayed(partial(_pick, splitter, reading, names), name="split")
        return tuple(
            dd.from_delayed(
                [pick(*each, part) for each in zip(partitions, firsts, orders, strict=True)],
                make_meta(frame),
            )
            for part in range(len(PART_NAMES))
        )


def _partitions(frame: dd.DataFrame) -> list[Any]:
    """Partitions that stay as they are, whichever columns are chosen and however often computed.

    Dask's other ways of shuffling give a partition's rows in the order that they happen to arrive.
    """
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        return frame.to_delayed()


def _order(rows: pd.DataFrame) -> tuple[int, int]:
    """The number of rows, and a checksum of their order."""
    witnesses = rows.iloc[:: len(rows) // WITNESSES + 1]
    return len(rows), zlib.crc32(ascii(witnesses.to_numpy().tolist()).encode())


def _pick(
    splitter: Splitter,
    reading: Reading | None,
    keys: tuple[str, ...],
    rows: pd.DataFrame,
    first: int,
    order: tuple[int, int] | None,
    part: int,
) -> pd.DataFrame:
    if order and order != _order(rows):
        raise InputError(
            "The DataFrame's rows or their order change each time it is computed, so a split by "
            "position would put rows on two sides. Call `.persist()` on it first, or give `keys`."
        )
    hashes = key_hashes(_typed(reading, rows), keys) if reading else None
    return rows[splitter.parts(np.arange(first, first + len(rows)), hashes) == part]


class ClickEncoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turns a log's rows into the sparse matrix that the default model learns from.

    Parameters
    ----------
    recipe, bits, crosses, min_count
        The [features] settings.
    label : str, optional
        The label's column, if it has none of the usual names.
    columns : dict, optional
        The [columns] settings, for roles other than those guessed.

    Attributes
    ----------
    schema_ : Schema
        The roles of the columns.
    n_columns_ : int
        The width of the matrix.

    Examples
    --------
    >>> from dask_ml.wrappers import Incremental
    >>> log = pd.DataFrame({"site": ["news", "games"] * 500, "click": [0, 1, 0, 0] * 250})
    >>> train, _, test = hash_split(log)
    >>> encoder = ClickEncoder(bits=10).fit(train)
    >>> model = Incremental(encoder.estimator(), random_state=0)
    >>> model = model.fit(encoder.transform(train), encoder.labels(train), classes=[0, 1])
    >>> model.predict_proba(encoder.transform(test)).compute().shape[1]
    2
    """

    def __init__(
        self,
        *,
        recipe: str = "default",
        bits: int = 22,
        crosses: str | Sequence[str] = (),
        min_count: int = 1,
        label: str | None = None,
        columns: dict[str, Any] | None = None,
    ) -> None:
        self.recipe = recipe
        self.bits = bits
        self.crosses = crosses
        self.min_count = min_count
        self.label = label
        self.columns = columns

    def fit(self, X: Frame, y: Any = None) -> Self:
        """Learn scaling and token frequencies from training rows, whose label is in `X` or `y`."""
        features = self.get_params()
        options = {"columns": features.pop("columns"), "label": features.pop("label")}
        settings = load_settings({"features": features}, options)
        X = _checked(X)
        if y is not None:
            name = settings.columns.label or getattr(y, "name", None)
            if not isinstance(y, pd.Series | dd.Series) or name is None:
                name = settings.columns.label or open_log(X, need_label=None).schema.label
            name = "label" if name is None else name
            X = X.copy()
            X[name] = np.asarray(y) if isinstance(X, pd.DataFrame) else y
            settings = load_settings(settings, {"label": name})
        log = open_log(X, columns=settings.columns)
        rows = Dataset(FrameSource(log, Encoding(log.schema)), Splitter(settings.split, 0))
        statistics = compute_statistics(Problem(settings, rows, None))
        self.schema_, self.reading_, self.n_rows_ = log.schema, log.reading, statistics.rows
        self.recipe_ = Recipe(statistics.featurizer, SGD.column_factors(statistics), 1.0)
        self.n_columns_ = statistics.featurizer.n_columns
        return self

    def transform(self, X: Frame) -> Any:
        """A float32 CSR matrix; for Dask, a lazy array with one such block a partition."""
        check_is_fitted(self)
        reading = self.reading_.only(self.schema_.named(*FEATURES))
        encode = partial(_matrix, reading, Encoding(self.schema_), self.recipe_)
        return _by_partition(encode, X, csr_matrix((0, self.n_columns_), dtype=np.float32))

    def labels(self, X: Frame) -> Any:
        """The labels as 0 and 1; for Dask, a lazy array in the blocks of `transform`."""
        check_is_fitted(self)
        reading = self.reading_.only(self.schema_.named("label"))
        return _by_partition(partial(_labels, reading), X, np.empty(0, np.int8))

    def estimator(self) -> Any:
        """A new `SGDClassifier` that suits the matrix, for one pass of `Incremental`."""
        check_is_fitted(self)
        course = self.recipe_.featurizer.course
        estimator = SGD().build({"random_state": 0}, self.n_rows_, course)
        if course:
            return estimator
        # `run` mixes the rows and lowers the rate as it goes. Here both must be done without.
        return estimator.set_params(eta0=estimator.eta0 * RATE_DECAY**0.5, shuffle=True)


def _checked(frame: Any) -> Any:
    if not isinstance(frame, Frame) and is_table(frame):
        return to_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype)
    if not isinstance(frame, Frame):
        raise InputError(
            f"Expected a pandas, Polars or Dask DataFrame, not {type(frame).__name__}. "
            "`read_log` makes one from files."
        )
    return frame


def _typed(reading: Reading, rows: pd.DataFrame) -> Any:
    return typed_batch(to_arrow(rows), reading, "The DataFrame", 0, 0, False).table


def _matrix(reading: Reading, encoding: Encoding, recipe: Recipe, rows: pd.DataFrame) -> Any:
    matrix = recipe.block(encoding.encode(_typed(reading, rows)), np.arange(len(rows))).X
    matrix.sum_duplicates()
    return matrix


def _labels(reading: Reading, rows: pd.DataFrame) -> np.ndarray:
    return _typed(reading, rows)[0].to_numpy().copy()


def _by_partition(func: Callable[[pd.DataFrame], Any], frame: Frame, empty: Any) -> Any:
    if isinstance(frame := _checked(frame), pd.DataFrame):
        return func(frame)
    shape, call = (np.nan, *empty.shape[1:]), delayed(func, name="encode")
    blocks = [da.from_delayed(call(rows), shape, meta=empty) for rows in _partitions(frame)]
    return da.concatenate(blocks)
