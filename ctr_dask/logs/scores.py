"""A file of another tool's click probabilities, one for each row of a log and in its order."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.logs.formats import open_source
from ctr_dask.logs.names import find_name
from ctr_dask.logs.opening import open_log
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.logs.source import Hints
from ctr_dask.settings.input import ColumnSettings, InputSettings

NAMES = ("probability", "prediction", "score", "pctr", "p")


class ScoreFile:
    """Hands out the probabilities a stretch at a time, so that the file need not fit in memory.

    Attributes
    ----------
    ids
        Those of the log's id columns that the file has too. They show whether the rows line up.
    """

    def __init__(self, data: Any, settings: InputSettings, ids: Sequence[str]) -> None:
        # The other input settings describe the log, which another program wrote.
        own = InputSettings(storage_options=settings.storage_options, rows=settings.rows)
        try:
            source = open_source(data, Hints(own, ColumnSettings(), [*NAMES, *ids]))
        except InputError:  # It may be a bare list of numbers.
            own = own.model_copy(update={"separator": "\t", "header": False})
            try:
                source = open_source(data, Hints(own, ColumnSettings(), NAMES))
            except InputError as error:
                raise InputError(
                    f"{str(error).partition('. ')[0]}. Give one probability a line, or a table "
                    "with a column named `probability`."
                ) from None
        found = [*filter(None, (find_name(name, source.names) for name in NAMES))]
        if not found and len(source.names) > 1:
            raise InputError(
                f"{source.name} has the columns {', '.join(source.names)}. Name the one that "
                "holds the probabilities `probability`, or give a file of that column alone."
            )
        self.column = (found or source.names)[0]
        self.ids = [name for name in ids if find_name(name, source.names)]
        columns = Column(self.column, "number"), *(Column(name, "id") for name in self.ids)
        self.log = open_log(data, own, schema=Schema(columns), need_label=False, extra=self.ids)
        self._tables = self._read()
        self._rest, self._taken = self.log.reading.empty(), 0

    def take(self, usable: np.ndarray, ids: pa.Table) -> np.ndarray:
        """The probabilities of the log's next rows that are `usable`, whose `ids` are given."""
        while len(self._rest) < len(usable):
            if (more := next(self._tables, None)) is None:
                raise self._miscounted(f"only {self._taken + len(self._rest):,} rows")
            self._rest = pa.concat_tables([self._rest, more])
        rows, self._rest = self._rest[: len(usable)].filter(usable), self._rest[len(usable) :]
        numbers = np.flatnonzero(usable) + self._taken + 1
        self._taken += len(usable)
        for name in self.ids:
            theirs, ours = (table[name].to_numpy() for table in (rows, ids))
            for at in np.flatnonzero(theirs != ours)[:1]:
                raise InputError(
                    f"{self.log.name}, row {numbers[at]:,}: {name} is {theirs[at]!r}, where the "
                    f"log has {ours[at]!r}. Put the scores in the log's order."
                )
        scores = rows[self.column].to_numpy()
        for at in np.flatnonzero(~((scores >= 0) & (scores <= 1)))[:1]:
            found = "is empty" if np.isnan(scores[at]) else f"is {scores[at]:g}"
            raise InputError(
                f"{self.log.name}, row {numbers[at]:,}: the score {found}. Give probabilities "
                "from 0 to 1, and not log odds or percentages."
            )
        return scores

    def check_ended(self) -> None:
        if left := len(self._rest) + sum(map(len, self._tables)):
            raise self._miscounted(f"{self._taken + left:,} rows, and the log {self._taken:,}")

    def _read(self) -> Iterator[pa.Table]:
        for piece in self.log.pieces:
            yield from (batch.table for batch in piece.batches(self.log.reading))

    def _miscounted(self, found: str) -> InputError:
        return InputError(
            f"{self.log.name} has {found}. Give one score for each row of the log, in its order."
        )
