"""The folder of results."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctr_dask.common.outputs import (
    BEST_FILE,
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    SKIPPED_FILE,
)
from ctr_dask.errors import InputError
from ctr_dask.logs.pieces import BadRow, write_bad_rows
from ctr_dask.predictor import Predictor
from ctr_dask.report.page import render_report
from ctr_dask.settings import ModelSettings, Settings
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.workflow.continuing import Earlier, SavedState
from ctr_dask.workflow.job import Job
from ctr_dask.workflow.versions import Versions, copy_results, digest_of, locked, results_in


@contextmanager
def output_folder(folder: Path | None, earlier: Earlier | None = None) -> Iterator[None]:
    """Make and lock `folder` before the work, and take it back if it stays empty."""
    if folder is None:
        yield
        return
    new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write in the folder {folder}. Choose another.")
    try:
        with locked(folder):
            if (
                earlier
                and earlier.is_in(folder)
                and digest_of(folder / MODEL_FILE) != earlier.digest
            ):
                raise InputError(f"Another job has just replaced the model in {folder}. Run again.")
            yield
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()


def write_outputs(folder: Path, job: Job, predictor: Predictor, saved: SavedState | None) -> None:
    """Write every file as a draft, then put them all in place, so that they belong together."""
    results = predictor.results
    settings = load_settings(results["settings"])  # With what the pilot chose.
    chosen = ModelSettings(name=predictor.name, **predictor.params)
    texts = {
        SETTINGS_FILE: settings.to_toml(),
        METRICS_FILE: json.dumps(results, indent=1) + "\n",
        REPORT_FILE: render_report(results),
    }
    if "search" in results:
        train = settings.train.model_copy(update={"grid": {}})
        texts[BEST_FILE] = settings.model_copy(update={"model": chosen, "train": train}).to_toml()
    continues = job.request.earlier.digest if job.request.earlier else None
    with Versions(folder).adding(settings.train.keep_versions, continues) as drafts:
        predictor.save(drafts)
        if saved:
            saved.save(drafts)
        for name, text in texts.items():
            (drafts / name).write_text(text, encoding="utf-8")
        if results["rows"].get("skipped"):
            rows = (BadRow(*row) for log in job.logs for row in log.skipped())
            write_bad_rows(drafts / SKIPPED_FILE, rows)
    job.problem.checkpoint.clear()
    job.problem.session.outlook.report = str((folder / REPORT_FILE).absolute())


def keep_earlier(folder: Path | None, earlier: Earlier, settings: Settings) -> Predictor:
    """The model that had nothing new to learn, which is then what `folder` holds too."""
    results: Any = results_in(earlier.files) | {"already_learned": True}
    if folder and earlier.is_in(folder):  # As when a job is killed after it saved, and run again.
        Versions(folder).settle()
        Checkpoint(folder).clear()
    elif folder:
        with Versions(folder).adding(settings.train.keep_versions) as drafts:
            copy_results(earlier.files, drafts)
    return replace(earlier.predictor, results=results)
