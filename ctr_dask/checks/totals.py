"""Finding, in rows of counts, a column that follows from the clicks, as money spent does.

Among single impressions such a column looks honest: it is the same for clicks and non-clicks.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ctr_dask.checks.leaks import Leak

FEWEST_ROWS = 20
SAME = 0.995  # A correlation that leaves no room for the clicks' own chance.
FOLLOWS, GROWS = 0.9, 0.5  # Rank correlations: with the clicks, and with the trials.
STRAYS, CHANCE = 0.02, 1e-6


def find_totals(
    columns: Mapping[str, np.ndarray], clicks: np.ndarray, trials: np.ndarray
) -> Iterator[Leak]:
    """The leaks among `columns` of numbers, which are NaN where missing."""
    shown = trials > 0
    for name, numbers in columns.items() if shown.sum() >= FEWEST_ROWS else ():
        values = np.nan_to_num(numbers[shown])
        if evidence := _evidence(values, clicks[shown], trials[shown]):
            yield Leak(name, f"{name!r} follows from the clicks: {evidence}")


def _evidence(values: np.ndarray, clicks: np.ndarray, trials: np.ndarray) -> str | None:
    if (unclicked := clicks == 0).any():
        # Rows without clicks are mostly small, so they are compared with others as small.
        alike = ~unclicked & (trials <= np.quantile(trials[unclicked], 0.9))
        share = np.mean(values[alike] != 0) if alike.sum() >= FEWEST_ROWS / 2 else 0.0
        rare = np.mean(values[unclicked] != 0) <= STRAYS * share
        if rare and (1 - share) ** min(unclicked.sum(), alike.sum() * 4) < CHANCE:
            return (
                f"it is 0 or empty in {np.sum(values[unclicked] == 0):,} of {unclicked.sum():,} "
                f"rows without a click, and in {np.mean(values[~unclicked] == 0):.0%} of the rest"
            )
    if len(np.unique(values)) < FEWEST_ROWS / 4:
        return None
    for what, figures in ("them", clicks), ("the click rate", clicks / trials):
        if (found := _correlation(values, figures)) >= SAME:
            return f"its correlation with {what} is {found:.3f}"
    ranks = _ranks(values)
    found, size = _correlation(ranks, _ranks(clicks)), _correlation(ranks, _ranks(trials))
    if found >= FOLLOWS and GROWS <= size < found:
        return f"its rank correlation with them is {found:.2f}, above that with the trials"
    return None


def _ranks(values: np.ndarray) -> np.ndarray:
    _, places, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - sizes / 2)[places]


def _correlation(left: np.ndarray, right: np.ndarray) -> float:
    with np.errstate(all="ignore"):  # A constant column has none.
        return float(np.nan_to_num(np.corrcoef(left, right)[0, 1]))
