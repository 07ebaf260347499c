"""Whether a log's training rows are parsed as they are learned, or stored first."""

from contextlib import suppress

from ctr_dask.cluster.session import Session
from ctr_dask.dataset.direct import DirectLog
from ctr_dask.dataset.source import EncodedLog
from ctr_dask.dataset.stored import StoredLog
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.by_line import texts_of
from ctr_dask.logs.log import Log
from ctr_dask.logs.text.lines import IrregularLinesError, counting_tasks
from ctr_dask.selection.search import Candidates
from ctr_dask.settings import Settings
from ctr_dask.training.family import Streaming
from ctr_dask.training.statistics import sampled_share

SMALLEST_FILE = 1 << 20  # A block opens many of the files, which has a cost for each.


def learns_once(settings: Settings, candidates: Candidates) -> bool:
    """Whether training these candidates on a large log goes over its rows just once."""
    train = settings.train
    again = (train.epochs or 1) > 1 or train.refit or train.numbers_baseline
    streaming = len(candidates) == 1 and isinstance(candidates[0].family, Streaming)
    return streaming and train.strategy == "sequential" and not again


def needs_few_rows(log: Log, encoding: Encoding, settings: Settings) -> bool:
    """Whether the log is so large that the statistics take a sample, and one epoch is enough."""
    split, rows = settings.split, log.estimated_rows
    training = rows * split.ratios[0] / sum(split.ratios) * settings.train.keep_nonclicks
    return split.test_after is None and sampled_share(settings, encoding, training) < 1


def encoded_log(
    session: Session, log: Log, encoding: Encoding, settings: Settings, direct: bool
) -> EncodedLog:
    """The log on the cluster: read `direct`ly if that is asked and possible, or else stored."""
    # Only parsing all rows tells which are skipped, or where to cut them by time.
    split = settings.split
    by_time = encoding.moment and split.by == "time" and split.test_after is None
    large = sum(file.size for file in log.files) >= SMALLEST_FILE * len(log.files)
    possible = large and not (log.reading.skip or by_time) and counting_tasks(texts_of(log.pieces))
    if direct and possible:
        with suppress(IrregularLinesError):
            return DirectLog(session, log, encoding)
    return StoredLog(session, log, encoding)
