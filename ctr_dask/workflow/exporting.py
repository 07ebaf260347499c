"""Writing a model for scorers in other languages. Nothing here imports Dask."""

import json
import os
import zipfile
from pathlib import Path

from ctr_dask.common.atomic import replacing
from ctr_dask.errors import InputError
from ctr_dask.exporting.document import exported
from ctr_dask.predictor import Predictor, as_predictor


def export(model: Predictor | str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a linear or factorization model as one JSON file, with test vectors.

    Parameters
    ----------
    model
        A `Predictor`, or the folder or file that holds one.
    out
        The file to write. An earlier export is replaced, a saved model never.
    """
    path, existing = Path(out), Path(out).resolve()
    if existing.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'export.json'}.")
    # Models and training states are zip files, whatever they are called.
    if existing.is_file() and zipfile.is_zipfile(existing):
        raise InputError(
            f"{path} is a saved model or another archive, and the export would destroy it. "
            "Name another file, such as export.json."
        )
    document = exported(as_predictor(model))
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")
    return path
