"""Scoring one row at a time, as a service does."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from math import exp
from operator import itemgetter
from typing import Any

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.hashing import prefixes_of
from ctr_dask.features.matrix import Matrix
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import MatrixScorer, Scorer
from ctr_dask.scoring.single.cells import Cells, UnusualError, arranger, unboxed
from ctr_dask.scoring.single.kernels import TYPES, row_kernel

RowScorer = Callable[[Mapping[str, Any]], Any]

SPELLINGS_KEPT = 64


def row_scorer(encoding: Encoding, scorer: Scorer, link: Link) -> RowScorer:
    """What scores a dict as the batch path scores a list of that one dict.

    The result is a float, or an array with each class's probability. Linear and factorization
    models take one compiled call. Other models, unusual cells and all errors are left to the
    batch path.
    """
    slow = partial(_as_batch, encoding, scorer, link)
    if not isinstance(scorer, MatrixScorer) or not _is_plain(encoding, scorer):
        return slow
    names, arrange = arranger(encoding)
    fetch, respelled = _getter(names), lru_cache(SPELLINGS_KEPT)(partial(_matched, names))
    arrays = _arrays(encoding, scorer)
    layout, prefixes, crosses, scaling, rare, weights, owners, vectors = arrays
    binary, n_tokens, shape = link.task == "binary", len(encoding.tokens), (1, weights.shape[1])
    intercept, slope, shift = float(scorer.intercept[0]), float(link.slope), float(link.shift)
    row_margin = row_kernel(*arrays, None if binary else np.empty(shape))

    def score(row: Mapping[str, Any]) -> Any:
        if type(row) is not dict:
            row = _as_dict(row)  # A defaultdict would make up the cells that it lacks.
        try:
            try:
                cells = fetch(row)
            except KeyError:
                cells = respelled(tuple(row))(row)
            if arrange:
                cells = arrange(cells)
        except UnusualError:
            return slow(row)
        out = None if binary else np.empty(shape)
        margin = row_margin(
            id(cells), layout, prefixes, crosses, scaling, rare, weights, owners, vectors, out
        )
        if margin != margin:
            cells = unboxed(cells, n_tokens)
            margin = row_margin(
                id(cells), layout, prefixes, crosses, scaling, rare, weights, owners, vectors, out
            )
            if margin != margin:
                return slow(row)
        if out is not None:
            return link(out + scorer.intercept)[0]
        # The link's own arrays would take longer than everything above.
        odds = slope * (margin + intercept) + shift
        return 1 / (1 + exp(-odds if odds > -700 else 700))

    return score


def _as_batch(encoding: Encoding, scorer: Scorer, link: Link, row: Mapping[str, Any]) -> Any:
    from ctr_dask.logs.frames import conform

    rows = encoding.encode(conform([_as_dict(row)], encoding.schema))
    result = link(scorer.margins(rows, np.arange(1)))[0]
    return result if result.ndim else float(result)


def _as_dict(row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(
            f"A row must map column names to values, and this is a {type(row).__name__}. "
            "Give a dict, or use `predict` for several rows."
        )
    return dict(row)


def _is_plain(encoding: Encoding, scorer: MatrixScorer) -> bool:
    """Whether the kernel covers this model. It checks no bounds, so the arrays must also fit."""
    featurizer, pairwise = scorer.featurizer, scorer.pairwise
    sizes = len(encoding.tokens), len(encoding.numbers)
    if featurizer.course or encoding.raw or sizes != (featurizer.n_tokens, featurizer.n_numbers):
        return False
    if featurizer.n_lists not in (0, len(encoding.bags)):
        return False
    if pairwise is None:
        return True
    no_rows = Matrix(np.zeros(1, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
    scorer.of_matrix(no_rows)  # Checks the factors' shapes.
    return encoding.schema.task == "binary" and pairwise["owners"].max() < len(pairwise["vectors"])


def _arrays(encoding: Encoding, scorer: MatrixScorer) -> tuple[Any, ...]:
    """The model, as the kernel takes it."""
    (sizes, *features), pairwise = scorer.featurizer.arrays, scorer.pairwise
    return (
        cell_layout(encoding, sizes, pairwise["layout"] if pairwise else (0, 0, 0)),
        prefixes_of(encoding.tokens + encoding.bags, encoding.verbatim),
        *features,
        np.ascontiguousarray(scorer.weights),
        pairwise and pairwise["owners"],
        pairwise and np.ascontiguousarray(pairwise["vectors"], np.float32),
    )


def cell_layout(encoding: Encoding, sizes: Iterable[int], factors: Iterable[int]) -> np.ndarray:
    """The kernels' `layout`, given the featurizer's own and that of the factors."""
    columns = [encoding.schema[name] for name in encoding.numbers]
    layout = [*sizes, *factors, sum(column.coded for column in columns), *TYPES]
    for column in columns:
        code = encoding.sources.index(column.name) if column.coded else -1
        sentinels = np.array(column.missing, np.float64).view(np.int64)
        layout += [column.zero, code, len(sentinels), *sentinels]
    return np.array(layout, np.int64)


def _getter(keys: Sequence[Any]) -> Callable[[Any], Cells]:
    # Given one key, `itemgetter` gives no tuple.
    return itemgetter(*keys) if len(keys) > 1 else lambda row: tuple(row[key] for key in keys)


def _matched(names: Sequence[str], keys: tuple[Any, ...]) -> Callable[[Any], Cells]:
    """What fetches the columns `names` from rows that spell them as in `keys`."""
    from ctr_dask.logs.frames import find_name

    if not all(isinstance(key, str) for key in keys):
        raise UnusualError
    found = [find_name(name, keys) for name in names]
    if None in found:
        raise UnusualError
    return _getter(found)
