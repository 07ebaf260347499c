"""The parts of `run`, for those who drive dask-ml's `Incremental` themselves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import delayed
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ctr_dask.cluster.tasks import merge_all
from ctr_dask.dataset.dataset import SAMPLE_ROWS
from ctr_dask.dataset.split import PART_NAMES, Splitter, split_columns
from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.features.encoding import Encoding, key_hashes
from ctr_dask.features.rows import Rows
from ctr_dask.logs.frames import FEATURES, Reading, to_arrow
from ctr_dask.logs.log import Log
from ctr_dask.logs.opening import open_log
from ctr_dask.logs.pieces import Batch
from ctr_dask.logs.tables import typed_batch
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.prepare import prepare
from ctr_dask.training.problem import Problem
from ctr_dask.training.recipe import RATE_DECAY, Recipe, make_recipe, scaling_of

Frame: TypeAlias = pd.DataFrame | dd.DataFrame

SAMPLED_PARTITIONS = 8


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
    keys = [keys] if isinstance(keys, str) else keys
    settings = load_settings({"seed": seed, "split": {"ratios": ratios, "keys": keys}})
    splitter, reading, names = Splitter(settings.split, seed), None, tuple[str, ...]()
    if settings.split.keys:
        log = open_log(_checked(frame), need_label=False, extra=keys)
        names, _ = split_columns(settings.split, log.schema)
        reading = log.reading.only(names)
    with dask.config.set({"dataframe.convert-string": False}):
        if isinstance(_checked(frame), pd.DataFrame):
            frame = dd.from_pandas(frame, chunksize=SAMPLE_ROWS, sort=False)
        # Dask would regroup a DataFrame's partitions for each choice of columns; these stay.
        partitions = frame.to_delayed()
        counted = [] if names else dask.compute(*map(delayed(len), partitions[:-1]))
        firsts = [0] * len(partitions) if names else np.cumsum([0, *counted]).tolist()
        pick = delayed(partial(_pick, splitter, reading, names), name="split")
        return tuple(
            dd.from_delayed(
                [pick(rows, first, part) for rows, first in zip(partitions, firsts, strict=True)],
                frame._meta,
            )
            for part in range(len(PART_NAMES))
        )


def _pick(
    splitter: Splitter,
    reading: Reading | None,
    keys: tuple[str, ...],
    rows: pd.DataFrame,
    first: int,
    part: int,
) -> pd.DataFrame:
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
        _checked(X)
        if y is not None:
            name = settings.columns.label or getattr(y, "name", None)
            if not isinstance(y, pd.Series | dd.Series) or name is None:
                name = settings.columns.label or open_log(X, need_label=None).schema.label
            name = "label" if name is None else name
            X = X.copy()
            X[name] = np.asarray(y) if isinstance(X, pd.DataFrame) else y
            settings = load_settings(settings, {"label": name})
        log = open_log(X, columns=settings.columns)
        rows: Any = _FrameRows(log, Encoding(log.schema))
        prepared = prepare(Problem(settings, rows, None))
        self.schema_, self.reading_, self.n_rows_ = log.schema, log.reading, prepared.rows
        self.recipe_ = make_recipe(scaling_of(Candidate("sgd"), prepared), prepared, 2)
        self.n_columns_ = prepared.featurizer.n_columns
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
        estimator = Candidate("sgd", {"random_state": 0}).build(self.n_rows_, course)
        if course:
            return estimator
        # `run` mixes the rows and lowers the rate as it goes. Here both must be done without.
        return estimator.set_params(eta0=estimator.eta0 * RATE_DECAY**0.5, shuffle=True)


@dataclass(frozen=True)
class _FrameRows:
    """Stands in for a `Subset` of a stored log, on whichever scheduler Dask is set to use."""

    log: Log
    encoding: Encoding
    expected_rows: float = 0  # Unknown, so every row is counted.

    @property
    def stored(self) -> Self:
        return self

    def scan(self, stage: str, func: Callable[..., Any], *args: Any) -> Any:
        level = self.log.tasks(partial(_summarise, self.encoding, func, args), name=stage)
        merge = delayed(merge_all, name=stage)
        while len(level) > 1:
            level = [merge(*level[at : at + 2]) for at in range(0, len(level), 2)]
        return level[0].compute()

    def on_sample(self, stage: str, func: Callable[..., Any], *args: Any) -> Any:
        numbers = np.unique(np.linspace(0, len(self.log.pieces) - 1, SAMPLED_PARTITIONS, dtype=int))
        sample = partial(_sample, self.encoding, SAMPLE_ROWS // len(numbers))
        parts = self.log.tasks(sample, name=stage, only=numbers.tolist())
        return delayed(partial(_on_joined, func, args), name=stage)(parts).compute()


def _summarise(
    encoding: Encoding, func: Any, args: Any, number: int, batches: Iterable[Batch]
) -> Any:
    return func(((encoding.encode(b.table), np.arange(len(b.table))) for b in batches), *args)


def _sample(encoding: Encoding, most: int, number: int, batches: Iterable[Batch]) -> Rows:
    table = next(iter(batches)).table
    return encoding.encode(table.take(np.arange(0, len(table), len(table) // most + 1)))


def _on_joined(func: Any, args: Any, parts: list[Rows]) -> Any:
    return func(Rows.join(parts), *args)


def _checked(frame: Any) -> Any:
    if not isinstance(frame, Frame):
        raise InputError(
            f"Expected a pandas or Dask DataFrame, not {type(frame).__name__}. "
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
    if isinstance(_checked(frame), pd.DataFrame):
        return func(frame)
    shape, call = (np.nan, *empty.shape[1:]), delayed(func, name="encode")
    blocks = [da.from_delayed(call(rows), shape, meta=empty) for rows in frame.to_delayed()]
    return da.concatenate(blocks)
