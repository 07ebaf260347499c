"""The folder of results."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ctr_dask.cluster.process import uninterrupted
from ctr_dask.common.archive import write_archive
from ctr_dask.common.atomic import remove_drafts, replacing_all
from ctr_dask.common.outputs import (
    BEST_FILE,
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    SKIPPED_FILE,
    STATE_FILE,
    result_files,
)
from ctr_dask.errors import InputError
from ctr_dask.logs.pieces import BadRow, write_bad_rows
from ctr_dask.predictor import Predictor
from ctr_dask.report.page import render_report
from ctr_dask.settings import ModelSettings
from ctr_dask.settings.loading import load_settings
from ctr_dask.workflow.job import Job


@contextmanager
def output_folder(folder: Path | None) -> Iterator[None]:
    """Make `folder` before the work and not after it, and take it back if it stays empty."""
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
        yield
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()


def write_outputs(folder: Path, job: Job, predictor: Predictor, state: Any) -> None:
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
    remove_drafts(folder, "*.ctr")
    with replacing_all(result_files(folder), shield=uninterrupted) as paths:
        draft = {path.name: path for path in paths}
        if state is not None:
            write_archive(draft[STATE_FILE], "training state", state)
        predictor.save(draft[MODEL_FILE])
        for name, text in texts.items():
            draft[name].write_text(text, encoding="utf-8")
        if results["rows"].get("skipped"):
            rows = (BadRow(*row) for log in job.logs for row in log.skipped())
            write_bad_rows(draft[SKIPPED_FILE], rows)
    job.problem.checkpoint.clear()
    job.problem.session.outlook.report = str((folder / REPORT_FILE).absolute())
