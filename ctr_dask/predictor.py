"""A trained model that scores rows. Rows in memory need neither Dask nor scikit-learn."""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from ctr_dask.checks.baseline import Baseline
from ctr_dask.checks.learned import LearnedLogs
from ctr_dask.common.archive import read_archive, write_archive
from ctr_dask.common.outputs import MODEL_FILE
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.rows import Rows
from ctr_dask.logs.schema import Schema
from ctr_dask.metrics.results import Results
from ctr_dask.scoring.blend import BlendScorer
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.regression import RegressionScorer
from ctr_dask.scoring.scorers import EstimatorScorer, MatrixScorer, Scorer
from ctr_dask.scoring.trees import TreeScorer


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """Everything needed to score rows. It never changes, so threads can share one.

    Attributes
    ----------
    name, params
        The kind of model, and the parameters that it was given or that were chosen for it.
    schema
        The columns that it was trained on. Rows are matched to them by name.
    prior
        The share of each class among the training rows, or their mean target.
    threshold, prices
        If training was given prices, the most profitable threshold on the validation rows, and
        the `value_per_click`, `cost_per_impression` and `budget` that it is best for.
    learned
        The logs that it has learned, by their content.
    results
        Straight after training, the content of metrics.json. It is not saved with the model.
    """

    name: str
    params: dict[str, Any]
    schema: Schema
    raw: bool
    scorer: Scorer
    link: Link
    prior: list[float]
    baseline: Baseline
    threshold: float | None = None
    prices: dict[str, float] = field(default_factory=dict)
    learned: LearnedLogs = field(default_factory=LearnedLogs)
    results: Results = field(default_factory=lambda: cast(Results, {}))

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.schema, self.raw)

    def predict(self, data: Any, context: Mapping[str, Any] | None = None) -> np.ndarray:
        """Score a pandas or Polars frame, an Arrow table or stream, or a list of dicts.

        A path or a Dask DataFrame is scored with Dask, in order.

        Parameters
        ----------
        context
            Cells that all rows share, as the candidates for one request share its user and page.
            A row's own cell wins.

        Returns
        -------
        ndarray
            Each row's probability of a click, or a regression's value; or of shape
            (rows, classes), the probability of each of `schema.classes`.
        """
        if isinstance(data, Mapping):
            raise InputError("`predict` takes several rows. For one dict, use `predict_one`.")
        if context is not None:
            return self.predict_encoded(self._candidates(data, context))
        first = data[0] if isinstance(data, list | tuple) and data else data
        if isinstance(first, str | os.PathLike) or hasattr(type(data), "__dask_graph__"):
            return self._predict_log(data)
        from ctr_dask.logs.frames import conform

        return self.predict_encoded(self.encoding.encode(conform(data, self.schema)))

    def _predict_log(self, data: Any) -> np.ndarray:
        import dask

        from ctr_dask.logs.opening import open_log

        log = open_log(data, task=self.schema.task, schema=self.schema, need_label=False).bundled()
        model = dask.delayed(self, name=f"model-{uuid.uuid4().hex}", traverse=False)
        return np.concatenate(dask.compute(*log.tasks(_predict_piece, model, name="predict")))

    @cached_property
    def _candidates(self) -> Callable[[Any, Mapping[str, Any]], Rows]:
        from ctr_dask.scoring.single.candidates import candidate_encoder

        return candidate_encoder(self.encoding)

    def predict_one(self, row: Mapping[str, Any]) -> Any:
        """Score one dict as ``predict([row])[0]`` does, in microseconds for most models."""
        return self._single(row)

    @cached_property
    def _single(self) -> Callable[[Mapping[str, Any]], Any]:
        from ctr_dask.scoring.single.scorer import row_scorer

        return row_scorer(self.encoding, self.scorer, self.link)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def predict_encoded(self, rows: Rows) -> np.ndarray:
        return self.link(self.scorer.margins(rows, np.arange(len(rows))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically to a file, or to model.ctr in an existing folder."""
        write_archive(_model_file(path), "model", self.saved())

    def saved(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "params": self.params,
            "schema": self.schema.to_dict(),
            "raw": self.raw,
            "scorer_kind": self.scorer.kind,
            "scorer": self.scorer.saved(),
            "link": vars(self.link),
            "prior": self.prior,
            "baseline": self.baseline.saved(),
            "threshold": self.threshold,
            "prices": self.prices,
            "learned": self.learned.saved(),
        }

    def __repr__(self) -> str:
        features = len(self.schema.named("number", "category", "time"))
        return f"<Predictor {self.name}: {self.schema.label!r} from {features} columns>"


def _predict_piece(number: int, batches: Iterable[Any], model: Predictor) -> np.ndarray:
    return np.concatenate([model.predict_encoded(model.encoding.encode(b.table)) for b in batches])


def load_predictor(path: str | os.PathLike[str]) -> Predictor:
    """Open a saved model, given its file or the folder of a run. No code in the file is run."""
    file = _model_file(path)
    saved = read_archive(file, "model")
    try:
        parts = {
            "schema": Schema.from_dict(saved["schema"]),
            "scorer": _restore_scorer(saved.pop("scorer_kind"), saved),
            "link": Link(**saved["link"]),
            "baseline": Baseline.restore(saved["baseline"]),
            "learned": LearnedLogs.restore(saved.get("learned")),
        }
        return Predictor(**{**saved, **parts})
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{file} is damaged ({error}). Train the model again.") from None


def _restore_scorer(kind: str, saved: dict[str, Any]) -> Scorer:
    parts = saved["scorer"]
    if kind != EstimatorScorer.kind:
        kinds: list[Any] = [MatrixScorer, TreeScorer, BlendScorer, RegressionScorer]
        return {each.kind: each for each in kinds}[kind].restore(parts)
    # Only this kind needs its family, and so scikit-learn.
    from ctr_dask.families.registry import family_named

    family: Any = family_named(saved["name"])
    estimator = family.restore(family.build(saved["params"]), parts["state"])
    return EstimatorScorer(
        Featurizer.restore(parts["featurizer"]), estimator, parts["factors"], parts["state"]
    )


def as_predictor(model: Predictor | str | os.PathLike[str]) -> Predictor:
    return model if isinstance(model, Predictor) else load_predictor(model)


def _model_file(path: str | os.PathLike[str]) -> Path:
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
