"""What a column's cells show without the label: sentinels, lists, URLs and ids."""

import re

import numpy as np
import pyarrow.compute as pc

from ctr_dask.logs.cells import Cells
from ctr_dask.logs.samples import share

NINES = r"-9+|9{3,}"
MOST_SENTINELS = 3  # At each end, as a survey has -7, -8 and -9.
FEWEST_REPEATS, FEWEST_VALUES = 3, 8
URL = r"(?i)^(([a-z][a-z0-9+.-]*:)?//[^/\s]|www\.\w|[\w-]+(\.[\w-]+)*\.[a-z]{2,}/)"
# Commas and spaces are in names and phrases too. Cells that hold them are left whole where each
# has at least this many rows to learn from.
SEPARATORS = {"|": np.inf, "^": np.inf, ";": np.inf, "\t": np.inf, ",": 100, " ": 10}
CELLS_SPLIT = 4000


def find_sentinels(numbers: np.ndarray, nines_only: bool) -> list[int]:
    """Whole numbers that recur at either end of the known `numbers`, far from all others.

    Far is judged in signed logs, where such a value would flatten the rest. Less will do for one
    that is all nines.

    Examples
    --------
    >>> find_sentinels(np.append(np.linspace(0.4, 0.6, 90), [-999] * 10), nines_only=False)
    [-999]
    """
    values, counts = np.unique(numbers, return_counts=True)
    logs = np.sign(values) * np.log1p(np.abs(values))

    def spread(places: np.ndarray) -> float:
        weights = counts[places]
        mean = np.average(logs[places], weights=weights)
        return float(np.sqrt(np.average((logs[places] - mean) ** 2, weights=weights)))

    def isolated(ends: np.ndarray, rest: np.ndarray) -> bool:
        if np.any(values[ends] % 1) or counts[ends].min() < FEWEST_REPEATS:
            return False
        usual, gap = spread(rest), abs(logs[ends[-1]] - logs[rest[0]])
        if all(re.fullmatch(NINES, f"{value:.0f}") for value in values[ends]):
            # It is also further from the next value than that is from the other end.
            reach, first = abs(values[rest[0]] - values[rest[-1]]), values[rest[0]]
            if gap > usual and (
                abs(values[ends[-1]] - first) > reach or values[ends[-1]] < 0 <= first
            ):
                return True
        return not nines_only and gap > 4 * usual and spread(np.append(ends, rest)) > 2 * usual

    # Either end is judged without the other, which may hold a sentinel too.
    found, order = list[int](), np.arange(len(values))
    for places in (order, order[::-1]) if len(values) >= FEWEST_VALUES + MOST_SENTINELS else ():
        for count in range(MOST_SENTINELS, 0, -1):
            if isolated(places[:count], places[count:-MOST_SENTINELS]):
                found += map(int, values[places[:count]])
                break
    return sorted(found)


def are_urls(values: Cells) -> bool:
    return len(values) > 0 and share(values[:: len(values) // CELLS_SPLIT + 1], URL) > 0.5


def find_separator(values: Cells) -> tuple[str, float] | None:
    """What sets the tokens of a list apart, and how many a cell has, if `values` are lists.

    Tokens of a list recur in different cells and at different places. Those of a name, an address
    or a path keep their place, and the cell as a whole is what matters.
    """
    distinct = pc.unique(values)
    cells = distinct[:: len(distinct) // CELLS_SPLIT + 1]
    for separator, enough in SEPARATORS.items():
        if len(values) >= enough * len(distinct):
            continue
        lists = pc.split_pattern(cells, separator)
        # Python and JSON write lists in brackets and quotes.
        tokens = pc.utf8_trim(lists.flatten(), "[]'\" ")
        kept = pc.not_equal(tokens, "").to_numpy(zero_copy_only=False)
        codes = tokens.dictionary_encode().indices.to_numpy()[kept]
        owners = pc.list_parent_indices(lists).to_numpy()[kept]
        first = np.diff(owners, prepend=-1) > 0
        if np.count_nonzero(~first) < max(0.1 * len(cells), 2):
            continue
        recurring = 1 - len(np.unique(codes)) / len(codes)
        if recurring > 0.2 and np.isin(codes[first], codes[~first]).mean() > 0.2:
            return separator, len(codes) / len(cells)
    return None


def repeated_share(values: Cells) -> float:
    """The share of `values` that another one equals."""
    counts = pc.value_counts(values).field("counts").to_numpy()
    return float(counts[counts > 1].sum() / max(len(values), 1))
