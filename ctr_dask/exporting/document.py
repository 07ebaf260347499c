"""A model as one JSON document, which docs/export-format.md describes."""

import base64
import zlib
from typing import Any

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.exporting.vectors import make_vectors
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.schema import Column
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.blend import BlendScorer
from ctr_dask.scoring.regression import RegressionScorer
from ctr_dask.scoring.scorers import MatrixScorer

FORMAT, VERSION = "ctr-dask-export", 2


def exported(model: Predictor) -> dict[str, Any]:
    """All that is needed to score rows as `model` does, in JSON's types."""
    scorer, schema = model.scorer, model.schema
    if isinstance(scorer, RegressionScorer):
        hashed, direct = scorer.hashed, _direct(scorer, model.encoding)
    elif isinstance(scorer, MatrixScorer):
        hashed, direct = scorer, None
    else:
        what = "A blend" if isinstance(scorer, BlendScorer) else f"A {model.name} model"
        raise InputError(
            f"{what} cannot be exported: the format holds linear and factorization "
            "models. Score it in Python with load_predictor, or train one with --model sgd, "
            "adagrad, ftrl, fm, ffm, multinomial, linear or lasso."
        )
    return {
        "format": FORMAT,
        "version": VERSION,
        "model": model.name,
        "task": schema.task,
        "classes": None if schema.task == "regression" else list(schema.classes),
        "columns": [_column(schema[name]) for name in schema.named("category", "time", "number")],
        "canonical": not model.encoding.verbatim,
        "calibration": {"slope": float(model.link.slope), "shift": float(model.link.shift)},
        "threshold": model.threshold,
        "direct": direct,
        "hashed": hashed and _hashed(hashed),
        "tests": make_vectors(model, hashed),
    }


def _column(column: Column) -> dict[str, Any]:
    about: dict[str, Any] = {"kind": "flag" if column.flag else column.role}
    if column.role == "time":
        about["format"] = column.time_format or "iso"
    elif column.role == "number":
        about |= {"zero": column.zero, "missing": list(column.missing), "coded": column.coded}
    elif column.many:
        about = {"kind": "list", "separator": column.value_separator}
    elif column.url:
        about = {"kind": "url", "whole": column.whole}
    return {"name": column.name, **about}


def _hashed(scorer: MatrixScorer) -> dict[str, Any]:
    used, rare = np.flatnonzero(scorer.weights.any(axis=1)), scorer.featurizer.rare
    return {
        **scorer.featurizer.described(),
        "frequent": None if rare is None else _indices(np.flatnonzero(~rare)),
        "intercept": scorer.intercept.tolist(),
        "weights": {"indices": _indices(used), "values": _packed(scorer.weights[used], "<f4")},
        "factors": scorer.pairwise and _factors(**scorer.pairwise),
    }


def _factors(owners: np.ndarray, vectors: np.ndarray, layout: np.ndarray) -> dict[str, Any]:
    n_fields, stride, n_lists = map(int, layout)
    owning = np.flatnonzero(owners >= 0)
    kept = vectors[np.append(np.arange(n_fields), owners[owning]), : n_fields * stride or None]
    return {
        "field_aware": bool(stride),
        "fields": n_fields,
        "lists": n_lists,
        "size": stride or vectors.shape[1],
        "indices": _indices(owning),
        "values": _packed(kept, "<f4"),
    }


def _direct(scorer: RegressionScorer, encoding: Encoding) -> dict[str, Any]:
    """A regression's coefficients, as what each field adds to the prediction."""
    design, n_numbers = scorer.design, len(encoding.numbers)
    slopes, for_gaps, dummies = np.split(scorer.w[:-1], [n_numbers, n_numbers + len(design.gaps)])
    missing = slopes * design.means
    missing[design.gaps] += for_gaps
    # A field's first value has no dummy.
    effects = np.insert(dummies, design.bounds[:-1] - np.arange(len(design.fields)), 0.0)
    spans = map(slice, design.bounds[:-1], design.bounds[1:])
    return {
        "intercept": float(scorer.w[-1]),
        "slopes": slopes.tolist(),
        "missing": missing.tolist(),
        "tokens": [
            {
                "field": field,
                "hashes": design.hashes[span].tolist(),
                "effects": effects[span].tolist(),
                "other": float(effects[span] @ design.shares[span]),
            }
            for field, span in zip(design.fields.tolist(), spans, strict=True)
        ],
        "hidden": np.flatnonzero(scorer.hidden).tolist(),
    }


def _indices(rising: np.ndarray) -> str:
    # The gaps are small numbers, which compress well.
    return _packed(np.diff(rising, prepend=0), "<u4")


def _packed(array: np.ndarray, dtype: str) -> str:
    return base64.b64encode(zlib.compress(array.astype(dtype).tobytes(), 1)).decode("ascii")
