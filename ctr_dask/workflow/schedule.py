"""Which periods of a log a backtest scores, and which come before them."""

import math
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import accumulate

from ctr_dask.cluster.session import Session
from ctr_dask.dataset.excerpt import Excerpt
from ctr_dask.dataset.filters import Filter
from ctr_dask.dataset.periods import Clock, During, Period
from ctr_dask.dataset.source import SAMPLE_ROWS, EncodedLog
from ctr_dask.dataset.split import split_columns
from ctr_dask.dataset.stored import StoredLog
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.files import File, short_names
from ctr_dask.logs.log import MOST_FILES_APART, Log
from ctr_dask.logs.schema import Schema
from ctr_dask.metrics.sums import count
from ctr_dask.settings import SplitSettings
from ctr_dask.settings.clicks import seconds_in

BY_FILE = "file"
MOST_SCORED = 1000
# Unless told otherwise, the first model gets so many clicks, or this share of the log's.
FIRST_CLICKS, FIRST_SHARE = 100, 0.05
MONDAY, WEEK = 4 * 86_400, 7 * 86_400  # In seconds, counted from 1970.

Selection = tuple[EncodedLog, tuple[Filter, ...]]


@dataclass
class Schedule:
    """What was asked for, and once the log is `cut`, its `periods` and the `first` to be scored.

    Attributes
    ----------
    column
        The column of times, if the log is not cut by file.
    piloted
        The number of the last period that the pilot has seen, none of which may be scored.
    """

    every: str | None
    last: int | None
    column: str | None = None
    dated: bool = False
    clock: Clock = field(default_factory=Clock)
    piloted: float = -math.inf
    periods: list[Period] = field(default_factory=list)
    first: int = 0
    notes: list[str] = field(default_factory=list)
    whole: StoredLog = field(init=False)
    _files: list[Excerpt] = field(default_factory=list)
    _piloted_files: frozenset[File] = frozenset()

    def find_column(self, schema: Schema) -> str | None:
        """Settle the `column` and the `clock`, before the log is read."""
        named = SplitSettings(by="time", column=self.column)
        self.column = None if self.every == BY_FILE else split_columns(named, schema)[1]
        if self.column:
            self.dated = schema[self.column].role == "time"
            self.every = self.every or ("1d" if self.dated else "1")
            length = self._length(self.every)
            self.clock = Clock(length, MONDAY if self.dated and length % WEEK == 0 else 0)
        return self.column

    def for_pilot(self, log: Log, encoded: Callable[[Log], EncodedLog]) -> Selection:
        """Rows that are sure to come before the first scored period, found without reading all."""
        if self.column is None:
            filled = (piece for piece in self._by_file(log).pieces if piece.estimated_rows)
            files = list(dict.fromkeys(piece.origin for piece in filled))
            early = files[: max(len(files) - (self.last or len(files)), 1)]
            self._piloted_files = kept = frozenset(filter(None, early))
            pieces = [piece for piece in log.pieces if piece.origin in kept]
            return encoded(replace(log, pieces=pieces, files=kept)), ()
        source = encoded(log)
        periods = self.clock.periods(source, 1 if source.sketched else SAMPLE_ROWS / source.n_rows)
        early_periods = periods[: self._first_of(periods, log)]
        self.piloted = early_periods[-1].number
        share = sum(each.rows for each in early_periods) / sum(each.rows for each in periods)
        return source, (During(self.clock, -math.inf, self.piloted, share),)

    def cut(self, session: Session, log: Log, encoding: Encoding) -> Selection:
        """Store the log and find its periods. Gives the rows before the first scored one."""
        self.whole = StoredLog(session, log if self.column else self._by_file(log), encoding)
        if self.column is None:
            self._files = Excerpt.of_files(self.whole)
            self.clock = Clock(stops=tuple(int(each.ranges[0, 1]) for each in self._files))
            self.piloted = sum(each.log.files <= self._piloted_files for each in self._files) - 1
        self.periods = self.clock.periods(self.whole)
        self.first = self._first_of(self.periods, log)
        scored = len(self.periods) - self.first
        if not scored:
            raise InputError(f"The last files of {log.name} have no rows. Leave them out.")
        if scored > MOST_SCORED:
            raise InputError(
                f"{log.name} has {scored:,} periods to score, and the limit is {MOST_SCORED:,}. "
                "Choose a longer --every, or score fewer with --last."
            )
        self.notes = []
        if self.last and scored < self.last:
            self.notes.append(f"The log has room to score only {scored} of its periods.")
        if self.column is None and self.every not in (None, BY_FILE):
            self.notes.append("The log has no time column, so each file is a period.")
        if untimed := self.whole.n_rows - sum(each.rows for each in self.periods):
            self.notes.append(f"Rows without a {self.column}, which were left out: {untimed:,}.")
        return self.rows(0, self.first)

    def rows(self, first: int, stop: int) -> Selection:
        """Those of `periods[first:stop]`."""
        if self._files:
            return Excerpt.joining(self._files[first:stop]), ()
        return self.clock.rows(self.whole, self.periods[first:stop])

    def starts(self) -> list[str | float]:
        """When each period starts, in UTC or in the column's own numbers; or its file's name."""
        if self._files:
            return list(short_names([each.log.name for each in self._files]))
        moments = [self.clock.origin + each.number * self.clock.length for each in self.periods]
        if not self.dated:
            return [count(round(moment, 9)) for moment in moments]
        return [(datetime(1970, 1, 1) + timedelta(seconds=each)).isoformat() for each in moments]

    def _first_of(self, periods: list[Period], log: Log) -> int:
        """How many of the `periods` come before the first scored one."""
        if len(periods) < 2:
            if self.column is None:
                raise self._uncut(log)
            raise InputError(
                f"{log.name}: all rows that have a {self.column} fall in one period of "
                f"{self.every}, and a backtest needs two. Choose a shorter --every."
            )
        clicks = list(accumulate(each.clicks for each in periods))
        wanted = 1 if self.last else min(FIRST_CLICKS, FIRST_SHARE * clicks[-1])
        first = min(bisect_left(clicks, wanted) + 1, len(periods) - 1)
        piloted = sum(each.number <= self.piloted for each in periods)
        return max(first, piloted, len(periods) - (self.last or len(periods)))

    def _by_file(self, log: Log) -> Log:
        if not 2 <= len(log.files) <= MOST_FILES_APART:
            raise self._uncut(log)
        return log.by_file()

    def _uncut(self, log: Log) -> InputError:
        return InputError(
            f"{log.name} cannot be cut into periods. Give from 2 to {MOST_FILES_APART:,} files, "
            "the oldest first, or name a column of times or of day numbers with "
            "--set split.column=COLUMN."
        )

    def _length(self, every: str) -> float:
        with suppress(ValueError):
            if 0 < (length := seconds_in(every) if self.dated else float(every)) < math.inf:
                return length
        usual = "a length of time, such as 1d, 6h or 1w" if self.dated else "a number, such as 1"
        raise InputError(
            f"--every is {every!r}. To cut by {self.column}, give {usual}; to cut by file, `file`."
        )
