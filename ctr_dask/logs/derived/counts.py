"""Rows of counts: so many clicks in so many trials."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs.cells import to_numbers
from ctr_dask.logs.classes import CLICKS
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.names import find_name, words
from ctr_dask.logs.pieces import Piece
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.logs.source import first_batches

TRIALS = r"(n_|num_|total_)?(impressions?|imps|impr|trials|views|shows)(_count|_cnt)?"
FIRST_ROWS = 1 << 20
MOST_ROWS = 1 << 22  # of either label, that those first rows are turned into
BATCH_ROWS = 1 << 17


def may_count(name: str) -> bool:
    return bool(re.fullmatch(f"{TRIALS}|{CLICKS}", words(name)))


def clicks_among(names: Sequence[str]) -> str | None:
    return next((name for name in names if re.fullmatch(CLICKS, words(name))), None)


def find_trials(sample: pa.Table, label: str | None, taken: Sequence[str]) -> str | None:
    """The column with a usual name for trials, if the `label` seems to count clicks in them."""
    free = [name for name in sample.column_names if not find_name(name, taken)]
    trials = next((name for name in free if re.fullmatch(TRIALS, words(name))), None)
    if trials is None or label is None or label == trials:
        return None
    hits, tries = (to_numbers(sample[name], ".", ",").to_numpy() for name in (label, trials))
    # Beside a label of 0 and 1, `impressions` is more likely how often the user has seen the ad.
    plural = re.fullmatch(CLICKS, words(label)) and words(label) != "clk"
    counted = plural or np.count_nonzero(hits > 1) > 1
    return trials if counted and np.mean(hits <= tries) > 0.9 else None


@dataclass(frozen=True)
class Counts:
    """Each row becomes its impressions, with the clicks evenly spread among them.

    Attributes
    ----------
    stored
        Reads just the clicks and the trials.
    sizes
        The most non-clicks, and clicks, that one row stands for, with that number as its weight.
    growth
        How many rows each of the first becomes.
    """

    stored: Reading
    sizes: tuple[int, int] = (1, 1)
    growth: float = field(default=1.0, repr=False)

    @classmethod
    def of(cls, reading: Reading, sources: tuple[str, str], names: tuple[str, str]) -> Self:
        columns = Column(names[0], "label"), Column(names[1], "ignored")
        return cls(replace(reading, schema=Schema(columns), sources=sources, counts=names))

    @property
    def names(self) -> tuple[str, ...]:
        return self.stored.counts

    def first_rows(self, pieces: list[Piece], reading: Reading, most: int) -> pa.Table:
        """Rows as they are stored, with their counts."""
        if pieces[-1].limit is not None:
            most = min(most, sum(piece.estimated_rows for piece in pieces))
        stored = self.reading(reading)
        tables = [batch.table for batch in first_batches(pieces, stored, most)]
        return pa.concat_tables(tables or [stored.empty()])

    def sized(self, pieces: list[Piece], weighted: bool, where: str) -> Self:
        """With `sizes` that keep the log's rows within bounds, if they can be `weighted`."""
        first = self.first_rows(pieces, self.stored.only(()), FIRST_ROWS)
        amounts = self._amounts(first)
        totals = amounts.sum(axis=0)
        if len(amounts) > 3 and totals.sum() and (2 * amounts == totals).all(axis=1).any():
            raise InputError(
                f"{where}: one row's {self.names[1]!r} and {self.names[0]!r} are the sums of all "
                "the others, so each impression would count twice. Delete that row of totals."
            )
        clicks, others = (max(math.ceil(total / MOST_ROWS), 1) for total in totals)
        sized = replace(self, sizes=(others, clicks)) if weighted else self
        return replace(sized, growth=float(sized._lengths(amounts).sum() / max(len(first), 1)))

    def describe(self) -> str:
        note = "Each row was read as counts: its {!r} among its {!r}.".format(*self.names)
        if self.sizes == (1, 1):
            return note
        others, clicks = self.sizes
        return (
            f"{note} The impressions are so many that up to {others:,} non-clicks"
            f"{f' or {clicks:,} clicks' * (clicks > 1)} make one weighted row. Counts of rows are "
            "of those; every score is per impression."
        )

    def reading(self, wanted: Reading) -> Reading:
        columns = wanted.schema.columns
        reading = wanted.only(
            c.name for c in columns if c.name not in self.names and c.role != "label"
        )
        for column, source in zip(self.stored.schema.columns, self.stored.sources, strict=True):
            reading = reading.adding(column, source)
        return replace(reading, counts=self.names)

    def rows(self, table: pa.Table, tally: list[object]) -> Iterator[pa.Table]:
        amounts = self._amounts(table)
        lengths = self._lengths(amounts)
        sizes, rest = lengths.sum(axis=1), table.drop_columns(list(self.names)).combine_chunks()
        ends, total = np.cumsum(sizes), int(sizes.sum())
        for start in range(0, max(total, 1), BATCH_ROWS):
            places = np.arange(start, min(start + BATCH_ROWS, total))
            rows = np.searchsorted(ends, places, "right")
            # Samples and blocks are stretches of the log, so each stretch must have its share.
            size, clicks = sizes[rows], lengths[rows, 0]
            place = places - ends[rows] + size
            share, over = np.divmod(place * clicks + size // 2, size)
            clicked = over + clicks >= size
            kind = rows, (~clicked).view(np.int8)
            each, extra = np.divmod(amounts[kind], lengths[kind])
            weights = each + (np.where(clicked, share, place - share) < extra)
            own = pa.array(clicked.view(np.int8)), pa.array(weights.astype(np.float64))
            columns = [*(column.take(rows) for column in rest.columns), *own]
            yield pa.table(columns, [*rest.column_names, *self.names])

    def copies(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        clicks, trials = (table[name].cast(pa.int64()) for name in self.names)
        return dict(zip(self.names, (pc.multiply(clicks, trials), trials), strict=True))

    def finish(self, piece: str, tally: list[object]) -> None:
        pass

    def _amounts(self, table: pa.Table) -> np.ndarray:
        """Each row's clicks and non-clicks."""
        clicks, trials = (table[name].to_numpy().astype(np.int64) for name in self.names)
        return np.column_stack([clicks, trials - clicks])

    def _lengths(self, amounts: np.ndarray) -> np.ndarray:
        lengths = -(-amounts // self.sizes[::-1])
        return lengths if self.sizes == (1, 1) else np.minimum(lengths, MOST_ROWS)
