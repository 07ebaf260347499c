"""Training a model, from a raw log or from ready-made training and validation logs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ctr_dask.archive import read_archive
from ctr_dask.config import Config, Settings, load_settings
from ctr_dask.errors import InputError
from ctr_dask.predictor import Predictor, load_predictor
from ctr_dask.training.problem import Fitted, Problem, candidates_of, fit
from ctr_dask.workflow.conclusion import conclude
from ctr_dask.workflow.job import Request, open_job
from ctr_dask.workflow.outputs import REPORT_FILE, STATE_FILE, output_folder, write_outputs

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """What `run` made: the model, the content of metrics.json, and the report's path."""

    predictor: Predictor
    metrics: dict[str, Any]
    report: Path | None

    def __repr__(self) -> str:
        return f"<Run of {self.predictor!r} on {self.metrics['rows']}>"


def run(
    data: Any,
    out: Folder | None = None,
    config: Config = None,
    *,
    resume: bool = False,
    **options: Any,
) -> Run:
    """Split a log, train a model, calibrate it and evaluate it on rows that it never saw.

    Parameters
    ----------
    data
        Files, folders, globs or URLs, or a pandas or Dask DataFrame.
    out
        The folder for the model, metrics.json, report.html and settings.toml.
    config
        A TOML file, the name of a built-in one, nested dicts or `Settings`.
    resume
        Go on from the checkpoint that an interrupted run left in `out`.
    **options
        Short names such as ``label="click"``, ``rows=10_000``, ``seed=1`` or ``model="ffm"``,
        or whole tables, such as ``split={"by": "time"}``. `model` can also be any scikit-learn
        classifier that has ``partial_fit``.
    """
    predictor = _train(data, config, options, out=out, resume=resume)
    return Run(predictor, predictor.results, Path(out) / REPORT_FILE if out else None)


def out_of_core_training(
    train: Any,
    validation: Any = None,
    config: Config = None,
    *,
    out: Folder | None = None,
    start: Folder | None = None,
    resume: bool = False,
    **options: Any,
) -> Predictor:
    """Train on all rows of `train`, and choose, stop and calibrate on those of `validation`.

    Without `validation`, a hashed share of `train` is held out for that. With `start`, the
    folder of an earlier run, its model learns on from where it stopped. The other parameters
    are those of `run`.
    """
    details: dict[str, Any] = {"validation": validation, "tested": False}
    if start is None:
        return _train(train, config, options, out=out, resume=resume, **details)
    earlier = load_predictor(start)
    if not (path := Path(start) / STATE_FILE).is_file():
        raise InputError(
            f"{start} has no {STATE_FILE}, so its model cannot learn on. Give the whole folder "
            "of a model that is trained block by block, or train afresh."
        )
    state = read_archive(path, "training state")
    fixed = load_settings(state["settings"])
    settings = load_settings(load_settings(fixed, _as_overrides(config)), options)
    if (settings.model.name, settings.features) != (fixed.model.name, fixed.features):
        raise InputError(
            f"A continued model keeps its kind ({fixed.model.name}) and its [features]. "
            "Leave those settings out, or train afresh."
        )
    details |= {"schema": earlier.schema, "start": state}
    return _train(train, settings, {}, out=out, resume=resume, **details)


def complete(request: Request, trainer: Callable[[Problem], Fitted]) -> Predictor:
    """Carry out a request with `trainer`, and write its results if it names a folder."""
    with output_folder(request.out), open_job(request) as job:
        predictor, state = conclude(job, trainer(job.problem))
        if request.out:
            write_outputs(request.out, job, predictor, state)
    return predictor


def _train(
    data: Any, config: Config, options: dict[str, Any], *, out: Folder | None, **details: Any
) -> Predictor:
    estimator = options.pop("model") if hasattr(options.get("model"), "get_params") else None
    settings = load_settings(config, options)
    if estimator is not None:
        settings = _for_own_estimator(settings, estimator)
    candidates = candidates_of(settings, estimator)
    for candidate in candidates:
        candidate.check()
    request = Request(data, settings, candidates[0].family, out=Path(out) if out else None)
    return complete(replace(request, **details), lambda problem: fit(problem, candidates))


def _for_own_estimator(settings: Settings, estimator: Any) -> Settings:
    if not hasattr(estimator, "partial_fit"):
        raise InputError(
            f"{type(estimator).__name__} has no partial_fit, so it cannot learn block by block."
        )
    # Many classifiers hold dense arrays several times as wide as the matrix.
    bits = None if "bits" in settings.features.model_fields_set else 18
    return load_settings(settings, {"features.bits": bits, "model": type(estimator).__name__})


def _as_overrides(config: Config) -> dict[str, Any]:
    given = load_settings(config)
    return {name: value for name, value in given if name in given.model_fields_set}
