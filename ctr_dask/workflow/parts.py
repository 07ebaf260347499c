"""A request's training, validation and test rows, and what to say about them."""

import math
from datetime import UTC, datetime

from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.filters import Parts
from ctr_dask.dataset.source import EncodedLog, Filters
from ctr_dask.dataset.split import (
    TEST,
    TRAIN,
    VALIDATION,
    Splitter,
)
from ctr_dask.dataset.times import TimeCounts
from ctr_dask.features.encoding import Encoding
from ctr_dask.workflow.request import Request


def parts_of(
    request: Request, log: EncodedLog, filters: Filters
) -> tuple[Dataset, Dataset | None, Dataset | None]:
    """The log's training, validation and test rows."""
    split = request.settings.split
    if not request.tested:
        train_share, validation_share, test_share = split.ratios
        split = split.model_copy(update={"ratios": (train_share + test_share, validation_share, 0)})
    whole = Dataset(log, Splitter(split, request.settings.seed, log.n_rows), tuple(filters))
    if request.learns_all:
        return whole, None, None
    if log.encoding.moment and whole.splitter.needs_times:
        whole = Dataset(log, whole.splitter.at_times(whole.scan("split", TimeCounts.of_chunks)))
    log.hold_out(Parts(whole.splitter, (VALIDATION, TEST)))
    validation = test = None
    if split.ratios[VALIDATION] or split.validation_after is not None:
        validation = whole.parts(*(VALIDATION,) if request.tested else (VALIDATION, TEST))
    if request.tested and (split.ratios[TEST] or split.test_after is not None):
        test = whole.parts(TEST)
    return whole.parts(TRAIN), validation, test


def split_notes(splitter: Splitter, encoding: Encoding) -> list[str]:
    if splitter.needs_times:
        return [_time_note(splitter, encoding)]
    return [
        f"The log has a time column, {name}, but was split at random. A model is used on later "
        "rows, so a split by time is the honest test: --set split.by=time."
        for name in encoding.schema.named("time")[:1]
        if splitter.settings.by != "time"
    ]


def _time_note(splitter: Splitter, encoding: Encoding) -> str:
    if splitter.found is None or encoding.moment is None:
        return "The log has no times that tell its rows apart, so its last rows were held out."
    as_time = encoding.schema[encoding.moment].role == "time"
    cuts = (each for each in splitter.found if each is not None and math.isfinite(each))
    shown = (str(datetime.fromtimestamp(c, UTC)) if as_time else f"{c:g}" for c in cuts)
    return f"The rows were split by {encoding.moment}, after {' and after '.join(shown)}."
