"""Training a model, from a raw log or from ready-made training and validation logs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctr_dask.common.outputs import REPORT_FILE
from ctr_dask.families.own import OwnEstimator
from ctr_dask.families.registry import check_steps, family_named
from ctr_dask.metrics.results import Results
from ctr_dask.predictor import Predictor
from ctr_dask.report.page import render_for_notebook
from ctr_dask.selection.search import Candidates, fit
from ctr_dask.selection.space import grid_candidates
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.training.family import Family, Trial
from ctr_dask.training.problem import Problem
from ctr_dask.workflow.conclusion import conclude
from ctr_dask.workflow.continuing import Earlier
from ctr_dask.workflow.job import Job, do_job
from ctr_dask.workflow.outputs import keep_earlier, output_folder, write_outputs
from ctr_dask.workflow.request import Request
from ctr_dask.workflow.sources import learns_once
from ctr_dask.workflow.updating import AlreadyLearnedError

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """What `run` made: the model, the content of metrics.json, and the report's path."""

    predictor: Predictor
    metrics: Results
    report: Path | None

    def __repr__(self) -> str:
        return f"<Run of {self.predictor!r} on {self.metrics['rows']}>"

    def _repr_html_(self) -> str:
        return render_for_notebook(self.metrics)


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
    folder of an earlier run, its model is scored on `train`, and then learns all of its rows
    but for files that it has already learned. The other parameters are those of `run`.
    """
    earlier = None if start is None else Earlier.open(start)
    if earlier:
        config, options = earlier.settings(config, options), {}
    details: dict[str, Any] = {"validation": validation, "tested": False, "earlier": earlier}
    return _train(train, config, options, out=out, resume=resume, **details)


def complete(request: Request, choose: Callable[[Problem, Candidates], Trial]) -> Predictor:
    """Train the request's candidates by `choose`, and write the results if it names a folder."""
    out, earlier = request.out, request.earlier

    def work(job: Job) -> Predictor:
        say = job.problem.session.say
        if request.resume and not job.problem.checkpoint.saved_files():
            say("There is no checkpoint, so training starts from the beginning.")
        predictor, saved = conclude(job, choose(job.problem, request.candidates))
        if out:
            write_outputs(out, job, predictor, saved)
        return predictor

    with output_folder(out, earlier):
        try:
            return do_job(request, work)
        except AlreadyLearnedError:
            assert earlier is not None
            return keep_earlier(out, earlier, request.settings)


def _train(
    data: Any, config: Config, options: dict[str, Any], *, out: Folder | None, **details: Any
) -> Predictor:
    settings, named = settings_and_families(config, options)
    candidates = grid_candidates(settings, named(settings.model.name))
    direct = learns_once(settings, candidates) and not details.get("earlier")
    folder = Path(out) if out else None
    return complete(Request(data, settings, candidates, folder, direct=direct, **details), fit)


def settings_and_families(
    config: Config, options: dict[str, Any]
) -> tuple[Settings, Callable[[str], Family]]:
    """The settings, and what gives a model's family: the user's own, if `model` is an estimator."""
    if not hasattr(options.get("model"), "get_params"):
        check_steps(settings := load_settings(config, options))
        return settings, family_named
    settings, own = load_settings(config, options | {"model": None}), OwnEstimator(options["model"])
    # Many classifiers hold dense arrays several times as wide as the matrix.
    bits = None if "bits" in settings.features.model_fields_set else 18
    return load_settings(settings, {"features.bits": bits, "model": own.name}), lambda name: own
