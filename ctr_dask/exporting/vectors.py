"""Made-up rows with a model's predictions, for checking a scorer in another language.

A model holds none of the log's tokens, and an arbitrary one nearly always lands on a weight of
zero. So tokens are searched for, by the million, whose hashes happen to land on trained weights.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.features.hashing import hash_tokens
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.matrix_kernels import DENSITY, MEAN, ORIGIN, PRECISION
from ctr_dask.features.parts import URLS
from ctr_dask.logs.cells import EPOCH_UNITS
from ctr_dask.logs.frames import conform
from ctr_dask.logs.schema import Column
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.regression import RegressionScorer
from ctr_dask.scoring.scorers import MatrixScorer

ROWS = 24
HITS = 3  # Tokens wanted for each column.
TRIED_AT_ONCE = 1 << 16
MOST_TRIED = 1 << 25
ODD_TOKENS = [None, "", 0, 1, 2, "x", " Two words ", "né=広告🙂", "1.00", "01", "1.10"]
ODD_URLS = [None, "x", "HTTP://me@Example.com:80", "//a.b?c/d", "a.b/é#f"]
ODD_NUMBERS = [None, 0, 1, -3, 0.37, "12.5", 1e12]
FLAGS = [True, False, "TRUE", "False", None]


def make_vectors(model: Predictor, hashed: MatrixScorer | None) -> list[dict[str, Any]]:
    """Rows, each with its `prediction` and the `indices` and `values` that `hashed` sees."""
    random, schema, encoding = np.random.default_rng(0), model.schema, model.encoding
    urls = [f"{c}.{part}" for c, parts in encoding.derived if parts is URLS for part in parts.names]
    found = _trained_tokens(encoding.categories + urls + encoding.bags, hashed) if hashed else {}
    cells = {}
    odd: Sequence[Any]
    for name in schema.named("category", "time", "number"):
        column = schema[name]
        if column.role == "time":
            seconds = random.integers(1_500_000_000, 1_800_000_000, ROWS).tolist()
            usual, odd = [_written(moment, column.time_format) for moment in seconds], [None]
        elif column.role == "number":
            spread = _numbers(hashed, encoding.numbers.index(name), random)
            usual, odd = (
                [column.zero + number for number in spread],
                [*ODD_NUMBERS, *column.missing[:4]],
            )
            if column.coded:
                usual[1::2] = map(round, usual[1::2])
        elif column.url:
            hosts, paths = (found.get(f"{name}.{part}") or ["x"] for part in URLS.names)
            usual, odd = [f"https://{h}/{p}/1?q" for h in hosts for p in paths], ODD_URLS
        elif column.many:
            usual, odd = _lists(column, found.get(name, []), random), [None]
        else:
            usual, odd = found.get(name) or ODD_TOKENS, FLAGS if column.flag else ODD_TOKENS
        # The first row is all missing, and every column meets each of its odd cells.
        picked = [*odd, *(usual[at % len(usual)] for at in range(ROWS - 1 - len(odd)))]
        cells[name] = [None, *(picked[at] for at in random.permutation(len(picked)))]
    rows = [{name: column[at] for name, column in cells.items()} for at in range(ROWS)]
    return [_scored(row, model, hashed) for row in rows]


def _scored(row: dict[str, Any], model: Predictor, hashed: MatrixScorer | None) -> dict[str, Any]:
    encoded = model.encoding.encode(conform([row], model.schema))
    vector = {"row": row, "prediction": model.predict_encoded(encoded)[0].tolist()}
    if hashed is None:
        return vector
    if isinstance(model.scorer, RegressionScorer):
        encoded = model.scorer.for_hashing(encoded)
    matrix = hashed.featurizer.matrix(encoded, np.arange(1))
    return vector | {"indices": matrix.indices.tolist(), "values": matrix.data.tolist()}


def _trained_tokens(names: Sequence[str], scorer: MatrixScorer) -> dict[str, list[str]]:
    """For each column, tokens on weights that are not zero, and on factors of their own."""
    featurizer, trained = scorer.featurizer, np.count_nonzero(scorer.weights, axis=1) > 0
    if featurizer.rare is not None:
        trained &= ~featurizer.rare
    targets = [trained, scorer.pairwise["owners"] >= 0] if scorer.pairwise else [trained]
    found: dict[str, list[str]] = {name: [] for name in names}
    for target in targets:
        if target[featurizer.slots].any():
            for name, tokens in _search(names, featurizer, target).items():
                found[name] += tokens
    return found


def _search(
    names: Sequence[str], featurizer: Featurizer, target: np.ndarray
) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in names}
    first = tried = 0
    while tried < MOST_TRIED and (wanting := [n for n in names if len(found[n]) < HITS]):
        counted = pa.array(np.arange(first, first + TRIED_AT_ONCE)).cast(pa.string())
        tokens = pc.binary_join_element_wise("test", counted, "-")
        for name in wanting:
            hits = np.flatnonzero(target[featurizer.columns_of(hash_tokens(name, tokens))])
            found[name] += tokens.take(hits[:HITS]).to_pylist()
        first, tried = first + TRIED_AT_ONCE, tried + TRIED_AT_ONCE * len(wanting)
    return found


def _numbers(scorer: MatrixScorer | None, at: int, random: np.random.Generator) -> list[Any]:
    """Values around a number's mean. Half lie on the edges of buckets, where rounding decides."""
    scores = random.normal(size=ROWS)
    if scorer is None:
        return (10 * scores).round(2).tolist()
    scaling = scorer.featurizer.scaling[:, at].astype(np.float64)
    logs = scaling[MEAN] + scores / scaling[PRECISION]
    logs[::2] = scaling[ORIGIN] + np.round(3 * scores[::2]) / scaling[DENSITY]
    # Exact in float32, so that libraries whose logarithms differ in the last digit still agree.
    logs = logs.clip(-80, 80).astype(np.float32).astype(np.float64)
    return np.copysign(np.expm1(np.abs(logs)), logs).tolist()


def _lists(column: Column, found: list[str], random: np.random.Generator) -> list[Any]:
    tokens, separator = [*found, "", "né"], column.value_separator
    lists = [random.choice(tokens, size % 5).tolist() for size in range(ROWS)]
    return [separator.join(cell) for cell in lists] if separator else lists


def _written(seconds: int, time_format: str | None) -> Any:
    if time_format in EPOCH_UNITS:
        return str(seconds * EPOCH_UNITS[time_format])
    moment = datetime.fromtimestamp(seconds, UTC)
    iso = time_format is None or time_format == "iso"
    return moment.strftime("%Y-%m-%dT%H:%M:%S" if iso else str(time_format))
