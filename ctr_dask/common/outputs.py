"""What the commands write: its names, and that it has room and destroys nothing that they read."""

import os
import posixpath
import re
import shutil
import zipfile
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from ctr_dask.errors import InputError

BEST_FILE = "best.toml"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
SETTINGS_FILE = "settings.toml"
SKIPPED_FILE = "skipped-rows.csv"
STATE_FILE = "state.ctr"
MODEL_FILE = "model.ctr"
# In the order of writing: a new model means that all is in place.
RESULT_FILES = (
    SKIPPED_FILE,
    BEST_FILE,
    REPORT_FILE,
    METRICS_FILE,
    SETTINGS_FILE,
    STATE_FILE,
    MODEL_FILE,
)
UNMISTAKABLE = re.compile(
    rf"(model|state|checkpoint.*)\.ctr|(.*\.)?{SKIPPED_FILE}|piece-[0-9a-f]{{32}}\.\w+"
)


def result_files(folder: Path | None) -> list[Path]:
    """All that training may write or remove in `folder`."""
    return [folder / name for name in RESULT_FILES] if folder else []


def is_own_output(path: str, others: Container[str]) -> bool:
    """Whether a file found among `others` is a result of a run, or a piece of the cache."""
    folder, name = posixpath.split(path)
    beside_model = f"{folder}/{MODEL_FILE}" in others
    return bool(UNMISTAKABLE.fullmatch(name)) or (beside_model and name in RESULT_FILES)


def check_outputs(paths: Sequence[Path], inputs: Iterable[str | Path] = ()) -> None:
    """Refuse to replace a folder, a saved model, another output, or an input under any name."""
    places = [os.path.realpath(path) for path in paths]
    existing = [path for path in inputs if os.path.exists(path)]
    for path, place in zip(paths, places, strict=True):
        if os.path.isdir(place):
            fault = "is a folder"
        elif places.count(place) > 1:
            fault = "would be written twice"
        elif not os.path.isfile(place):
            continue
        elif any(os.path.samefile(place, other) for other in existing):
            fault = "is the input, and would be replaced"
        # Models and training states are zip files, whatever they are called.
        elif zipfile.is_zipfile(place) and not _is_run_result(path, paths):
            fault = "is a saved model or another archive, and would be replaced"
        else:
            continue
        raise InputError(f"{path} {fault}. Choose another name for the output.")


def _is_run_result(path: Path, paths: Sequence[Path]) -> bool:
    return path.name in RESULT_FILES and set(result_files(path.parent)) <= set(paths)


def check_room(folder: Path, needed: int, what: str, remedy: str) -> None:
    """Refuse to start on `what` if its `needed` bytes do not fit in `folder`."""
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} needs about {needed / 1e6:,.1f} MB in {folder}, and "
            f"{free / 1e6:,.1f} MB are free. {remedy}"
        )
