"""Writing a model for scorers in other languages. Nothing here imports Dask."""

import json
import os
from pathlib import Path

from ctr_dask.common.atomic import replacing
from ctr_dask.common.outputs import check_outputs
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
    check_outputs([path := Path(out)])
    document = exported(as_predictor(model))
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")
    return path
