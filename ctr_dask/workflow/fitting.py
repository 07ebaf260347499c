"""Training a model, from a raw log or from ready-made training and validation logs."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ctr_dask.common.archive import read_archive
from ctr_dask.errors import InputError
from ctr_dask.predictor import MODEL_FILE, Predictor, load_predictor
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.training.problem import Fitted, Problem, candidates_of, fit
from ctr_dask.workflow.conclusion import conclude
from ctr_dask.workflow.job import Job, Request, open_job
from ctr_dask.workflow.outputs import (
    METRICS_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    STATE_FILE,
    output_folder,
    write_outputs,
)

Folder = str | os.PathLike[str]

# The weights are learned at this share of non-clicks, so a continued model keeps to it.
CARRIED = {"keep_nonclicks", "logged_nonclicks"}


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
    fixed = load_settings(state["settings"], {"train": state["train"]})
    settings = load_settings(load_settings(fixed, _as_overrides(config)), options)
    if _shape(settings) != _shape(fixed):
        raise InputError(
            f"A continued model keeps its kind ({fixed.model.name}), its number of factors and "
            "its [features]. Leave those settings out, or train afresh."
        )
    with path.open("rb") as file:
        state["identity"] = hashlib.file_digest(file, "sha256").hexdigest()
    state["in_place"] = out is not None and Path(out).resolve() == Path(start).resolve()
    details |= {"schema": earlier.schema, "start": state}
    return _train(train, settings, {}, out=out, resume=resume, **details)


def _shape(settings: Settings) -> tuple[Any, ...]:
    """What decides the meaning of a model's arrays."""
    factors = getattr(candidates_of(settings)[0].build(1), "factors", None)
    varied = "factors" in settings.train.grid
    return settings.model.name, settings.features.model_dump(), factors, varied


def complete(request: Request, trainer: Callable[[Problem], Fitted]) -> Predictor:
    """Carry out a request with `trainer`, and write its results if it names a folder."""
    out, start = request.out, request.start
    with output_folder(out), open_job(request) as job:
        lesson = _lesson(job)
        say = job.problem.session.say
        if out and start and start["in_place"] and lesson and lesson == start["lesson"]:
            # As when a run is killed after it has saved, and is started again.
            say(f"The model in {out} has just learned this log, and stays as it is.")
            job.problem.checkpoint.clear()
            results = json.loads((out / METRICS_FILE).read_text(encoding="utf-8"))
            return replace(load_predictor(out), results=results)
        if request.resume and not job.problem.checkpoint.exists():
            say("There is no checkpoint, so training starts from the beginning.")
        predictor, state = conclude(job, trainer(job.problem))
        if out:
            carried = request.settings.train.model_dump(include=CARRIED)
            _remove_drafts(out)
            write_outputs(
                out, job, predictor, state and state | {"train": carried, "lesson": lesson}
            )
    return predictor


def _lesson(job: Job) -> str | None:
    """What tells one continuation from another: its files and its settings."""
    logs = [log.identity for log in job.logs]
    if job.request.start is None or not all(logs):
        return None
    settings = job.request.settings.portable()
    del settings["train"]["checkpoint_seconds"]
    return hashlib.sha256(json.dumps([logs, settings], sort_keys=True).encode()).hexdigest()


def _remove_drafts(out: Path) -> None:
    """Remove what a run left that was killed as it wrote its results."""
    for name in (MODEL_FILE, STATE_FILE, METRICS_FILE, REPORT_FILE, SETTINGS_FILE):
        for path in (*out.glob(f".{name}.*.draft"), *out.glob(f"..{name}.*.draft")):
            path.unlink(missing_ok=True)


def _train(
    data: Any, config: Config, options: dict[str, Any], *, out: Folder | None, **details: Any
) -> Predictor:
    settings, estimator = settings_and_estimator(config, options)
    candidates = candidates_of(settings, estimator)
    for candidate in candidates:
        candidate.check()
    request = Request(data, settings, candidates[0].family, out=Path(out) if out else None)
    return complete(replace(request, **details), lambda problem: fit(problem, candidates))


def settings_and_estimator(config: Config, options: dict[str, Any]) -> tuple[Settings, Any]:
    """The settings, and the user's own estimator if the option `model` is one."""
    estimator = options.get("model")
    if not hasattr(estimator, "get_params"):
        return load_settings(config, options), None
    settings = load_settings(config, options | {"model": None})
    if not hasattr(estimator, "partial_fit"):
        raise InputError(
            f"{type(estimator).__name__} has no partial_fit, so it cannot learn block by block."
        )
    # Many classifiers hold dense arrays several times as wide as the matrix.
    bits = None if "bits" in settings.features.model_fields_set else 18
    changes = {"features.bits": bits, "model": type(estimator).__name__}
    return load_settings(settings, changes), estimator


def _as_overrides(config: Config) -> dict[str, Any]:
    given = load_settings(config)
    return {name: value for name, value in given if name in given.model_fields_set}
