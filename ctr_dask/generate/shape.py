"""The shape of Criteo's log in a few numbers a column, and rows drawn from it."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ctr_dask.common.jit import kernel

MISSING = -2  # Real counts go down to -1, but for a handful.
QUANTILES = 1024
LASTING_TOKENS = 256  # The commonest tokens of a column never retire.
TOKEN_LIFE = 50  # In days.


class Count(NamedTuple):
    """Missing, -1, 0, or else log-normal. Shares after the first are of the cells present."""

    missing: float
    negative: float
    zero: float
    log_mean: float
    log_deviation: float

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        positive = (shares - self.negative - self.zero) / (1 - self.negative - self.zero)
        normal = NormalDist(self.log_mean, self.log_deviation)
        sizes = np.exp([normal.inv_cdf(share) for share in positive.clip(1e-4, 1 - 1e-4)])
        return np.select([shares < self.negative, positive < 0], [-1, 0], sizes.clip(1))


class Token(NamedTuple):
    """Rank 0 has the share `top`; the rest fall off as (rank + offset) ** -exponent."""

    missing: float
    distinct: int
    top: float
    exponent: float
    offset: float

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        power = 1 - self.exponent
        first, last = self.offset**power, (self.distinct - 1 + self.offset) ** power
        tail = ((shares - self.top) / (1 - self.top)).clip(0)
        ranks = 1 + (first + tail * (last - first)) ** (1 / power) - self.offset
        return np.where(shares < self.top, 0, ranks.clip(1, self.distinct - 0.01))


COUNTS = (
    Count(0.45, 0.00, 0.43, 1.4, 0.9),
    Count(0.00, 0.10, 0.17, 2.8, 2.0),
    Count(0.21, 0.00, 0.00, 2.1, 1.3),
    Count(0.21, 0.00, 0.05, 1.7, 0.9),
    Count(0.03, 0.00, 0.02, 7.4, 2.8),
    Count(0.22, 0.00, 0.07, 3.6, 1.6),
    Count(0.04, 0.00, 0.23, 2.0, 1.3),
    Count(0.00, 0.00, 0.11, 2.2, 1.0),
    Count(0.04, 0.00, 0.03, 3.6, 1.6),
    Count(0.45, 0.00, 0.48, 0.5, 0.2),
    Count(0.04, 0.00, 0.23, 1.0, 0.8),
    Count(0.77, 0.00, 0.74, 0.9, 0.8),
    Count(0.21, 0.00, 0.06, 1.7, 1.0),
)
TOKENS = (
    Token(0.00, 1_460, 0.5, 1.95, 2),
    Token(0.00, 583, 0.11, 1.95, 20),
    Token(0.03, 10_131_227, 0.03, 1.05, 10),
    Token(0.03, 2_202_608, 0.04, 1.15, 10),
    Token(0.00, 305, 0.67, 2.50, 2),
    Token(0.12, 24, 0.45, 4.00, 3),
    Token(0.00, 12_517, 0.02, 1.35, 100),
    Token(0.00, 633, 0.59, 2.25, 2),
    Token(0.00, 3, 0.9, 6.00, 1),
    Token(0.00, 93_145, 0.22, 1.45, 100),
    Token(0.00, 5_683, 0.03, 1.35, 50),
    Token(0.03, 8_351_593, 0.03, 1.05, 5),
    Token(0.00, 3_194, 0.03, 1.15, 20),
    Token(0.00, 27, 0.35, 3.00, 2),
    Token(0.00, 14_992, 0.02, 2.25, 200),
    Token(0.03, 5_461_306, 0.03, 1.05, 3),
    Token(0.00, 10, 0.46, 6.00, 20),
    Token(0.00, 5_652, 0.03, 2.50, 100),
    Token(0.44, 2_173, 0.62, 1.75, 20),
    Token(0.44, 4, 0.34, 3.00, 3),
    Token(0.03, 7_046_547, 0.03, 1.05, 5),
    Token(0.76, 18, 0.57, 6.00, 3),
    Token(0.00, 15, 0.44, 6.00, 10),
    Token(0.03, 286_181, 0.05, 1.25, 5),
    Token(0.44, 105, 0.25, 6.00, 20),
    Token(0.44, 142_572, 0.07, 1.25, 10),
)
FIRST_TOKEN = len(COUNTS)
COLUMNS = len(COUNTS) + len(TOKENS)


@cache
def _quantile_table() -> np.ndarray:
    """Per column and quantile, its lowest value and its width, in 1/1024ths.

    Whole numbers, so that the last bit of a machine's `exp` cannot change a row.
    """
    table = np.zeros((COLUMNS, QUANTILES, 2), np.int64)
    columns: list[Count | Token] = [*COUNTS, *TOKENS]
    for cells, column in zip(table, columns, strict=True):
        absent = round(column.missing * QUANTILES)
        edges = np.rint(column.quantiles(np.linspace(0, 1, QUANTILES - absent + 1)) * 1024)
        cells[:absent, 0] = MISSING * 1024
        cells[absent:, 0], cells[absent:, 1] = edges[:-1], np.diff(edges)
    return table


@kernel
def _draw(table: np.ndarray, bits: np.ndarray, day: int) -> np.ndarray:
    values = np.empty(bits.shape, np.int64)
    for row in range(len(bits)):
        for column in range(COLUMNS):
            quantile, within = bits[row, column] >> 22, bits[row, column] & (2**22 - 1)
            width = table[column, quantile, 1]
            value = (table[column, quantile, 0] + (width * within >> 22)) >> 10
            if day and column >= FIRST_TOKEN and value >= LASTING_TOKENS:
                # A retired token's successor takes a number above every rank.
                value += (day + value % TOKEN_LIFE) // TOKEN_LIFE << 24
            values[row, column] = value
    return values


def draw_values(source: np.random.BitGenerator, rows: int, day: int) -> np.ndarray:
    """Draw rows of counts, then token numbers (0 is the commonest), or `MISSING`."""
    # Raw bits: NumPy keeps those the same between versions, but not its distributions.
    words = source.random_raw((rows * COLUMNS + 1) // 2).astype("<u8", copy=False)
    bits = words.view("<u4")[: rows * COLUMNS].reshape(rows, COLUMNS)
    return _draw(_quantile_table(), bits, day)
