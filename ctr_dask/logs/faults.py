"""What is wrong with a row, and what to do about it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.schema import Schema

SKIP = "Fix the row, or leave such rows out with --set input.bad_rows=skip."
COUNT = r"^\+?0*([2-9]|[1-9]\d+)(\.0*)?$"
IF_COUNTS = (
    "These look like counts. Name the column of impressions that they were counted in with "
    "--trials NAME. To predict the count itself, use --model linear; for another column, "
    "--label NAME."
)
IF_JOINED = "If an empty label means no click, as after a left join, fill it with 0."
MOST_SHIFT = 0.02  # of the odds of a click
CHANCE = 1e-4


class NotANumberError(InputError):
    """A word in a `column` of numbers, which may prove to be a column of codes."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class Fault(NamedTuple):
    """Why a row is bad.

    Attributes
    ----------
    numbers
        The column, if the cause is a word among its numbers.
    click
        The row's label, if that much can be made out.
    """

    cause: str
    remedy: str = SKIP
    numbers: str | None = None
    click: bool | None = None

    def error(self, place: str) -> InputError:
        message = f"{place}: {self.cause}. {self.remedy}"
        return NotANumberError(message, self.numbers) if self.numbers else InputError(message)


def label_remedy(value: str, labels: Cells) -> str:
    """What to do about `value` among a click model's `labels`, given as text.

    To skip counts loses only clicks, and to skip what a join left empty loses only non-clicks.
    """
    if not value.strip():
        few = 100 * pc.sum(pc.equal(labels, value)).as_py() <= len(labels)
        unknown = " If it means unknown, leave such rows out with --set input.bad_rows=skip."
        return IF_JOINED + unknown * few
    counts = labels.filter(pc.match_substring_regex(labels, COUNT))
    return IF_COUNTS if len(counts) > 1 and value in counts.unique().to_pylist() else SKIP


def count_clicks(table: pa.Table, schema: Schema) -> int:
    """The clicks among typed rows; 0 if they have no label of that kind."""
    labelled = schema.task == "binary" and schema.label
    return pc.sum(table[schema.label], min_count=0).as_py() if labelled else 0


def check_skipping(name: str, skipped: Iterable[bool | None], rows: int, clicks: int) -> None:
    """Stop if the rows that were kept have not the click rate of the log.

    Parameters
    ----------
    skipped
        Each skipped row's `click`.
    rows, clicks
        How many were kept.
    """
    labels = Counter(skipped)
    if not labels:
        return
    from scipy.special import bdtr

    lost, known = labels[True], labels[True] + labels[False]
    start = f"{name}: skipping {labels.total():,} bad rows"
    if clicks == rows and labels[None]:
        raise InputError(f"{start} leaves nothing but clicks. {IF_JOINED}")
    kept, whole = clicks / rows, (clicks + lost) / (rows + known)
    # Chance alone moves the rate of a small log.
    chance = min(bdtr(lost, known, whole), bdtr(known - lost, known, 1 - whole))
    if abs(kept - whole) > MOST_SHIFT * whole * (1 - whole) and chance < CHANCE:
        raise InputError(
            f"{start}, of which {lost:,} are clicks, moves the click rate from {whole:.3%} to "
            f"{kept:.3%}, so results would mislead. Fix those rows: without input.bad_rows=skip, "
            "the first is named with its cause."
        )
