"""Searching for the best model, and cross-validating one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctr_dask.common.outputs import REPORT_FILE
from ctr_dask.selection.folds import folds_of, measure, spread
from ctr_dask.selection.ranking import score_for
from ctr_dask.selection.search import fit, search
from ctr_dask.selection.space import grid_candidates, models_of, search_candidates
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.training.family import Family
from ctr_dask.workflow.fitting import Folder, Run, complete, settings_and_families
from ctr_dask.workflow.job import open_job
from ctr_dask.workflow.request import Request

USUAL_FOLDS = 5
TUNE_SHORTCUTS = ("models", "space", "score", "folds")


class CrossValidation(dict[str, dict[str, Any]]):
    """By metric: its `mean`, its sample deviation `std`, and its value in each of the `folds`."""

    def _repr_html_(self) -> str:
        return self.table().to_html()

    def table(self) -> Any:
        """A DataFrame with a row a metric."""
        import pandas as pd

        rows = {
            name: {"mean": found["mean"], "std": found["std"]}
            | {f"fold {number}": value for number, value in enumerate(found["folds"], start=1)}
            for name, found in self.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")


def tune(data: Any, out: Folder | None = None, config: Config = None, **options: Any) -> Run:
    """Train many candidates, and evaluate the best one alone on the test rows.

    The ranked table is ``metrics["search"]``. `out` gets the files of `run`, and the winner's
    settings as best.toml.

    Parameters
    ----------
    data, out, config, **options
        As for `run`. `models`, `space`, `score` and `folds` are short for those settings of
        ``[tune]``: ``space={"ftrl": {"l1": [0.1, 1.0]}}``.
    """
    settings, named = _settings(config, options)
    models = models_of(settings)
    # Written out, so that the saved settings repeat this search.
    name = settings.model.name if settings.model.name in models else models[0]
    settings = load_settings(settings, {"tune.models": models, "model": name})
    candidates = search_candidates(settings, named)
    # Refuses a wrong score before the log is read.
    score_for(candidates[0].family.task, settings.tune.score)
    predictor = complete(Request(data, settings, candidates, Path(out) if out else None), search)
    return Run(predictor, predictor.results, Path(out) / REPORT_FILE if out else None)


def cross_validate(data: Any, config: Config = None, **options: Any) -> CrossValidation:
    """The metrics of one model over hashed folds of the training and validation rows.

    Each fold is scored by a model that has its own statistics, stopping and calibration, all
    from the other folds. Test rows take no part.

    Parameters
    ----------
    data, config, **options
        As for `run`, and ``folds=5``.
    """
    settings, named = _settings(config, options)
    candidates = grid_candidates(settings, named(settings.model.name))
    with open_job(Request(data, settings, candidates)) as job:
        folds = folds_of(job.problem, settings.tune.folds or USUAL_FOLDS)
        results = [measure(rest, fit(rest, candidates), scored) for rest, scored in folds]
    return CrossValidation(spread(results))


def _settings(config: Config, options: dict[str, Any]) -> tuple[Settings, Callable[[str], Family]]:
    options = {f"tune.{k}" if k in TUNE_SHORTCUTS else k: value for k, value in options.items()}
    return settings_and_families(config, options)
