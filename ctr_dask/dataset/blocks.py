"""Which rows of a log go together. It depends on row counts and the seed, never on files."""

from itertools import pairwise

import numpy as np

STRATA = 128
SLICE_ROWS, FEWEST_SLICES, MOST_SLICES = 256, 512, 4096  # Of a sample.


def mixed_blocks(n_rows: int, n_blocks: int, seed: int, epoch: int) -> np.ndarray:
    """Cover the log with blocks that each take one slice from every stretch of it.

    A log sorted by time, by a column or by the label then trains like a shuffled one.

    Returns
    -------
    ndarray of shape (n_blocks, STRATA, 2)
        The first row of each slice, and the row after its last.
    """
    edges = _edges(n_rows, n_blocks * STRATA)
    slices = np.arange(n_blocks * STRATA).reshape(STRATA, n_blocks)
    slices = np.random.default_rng([seed, epoch]).permuted(slices, axis=1).T
    return np.stack([edges[slices], edges[slices + 1]], axis=-1)


def spread_sample(n_rows: int, wanted: float) -> np.ndarray:
    """Ranges that hold about `wanted` rows, evenly spread over the log.

    Examples
    --------
    >>> spread_sample(100, wanted=500).tolist()
    [[0, 100]]
    >>> spread_sample(1_024_000, wanted=5120)[:2].tolist()
    [[995, 1005], [2995, 3005]]
    """
    if wanted >= n_rows:
        return np.array([[0, n_rows]])
    edges = _edges(n_rows, int(np.clip(wanted // SLICE_ROWS, FEWEST_SLICES, MOST_SLICES)))
    sizes = np.ceil(np.diff(edges) * wanted / n_rows).astype(np.int64)
    starts = edges[:-1] + (np.diff(edges) - sizes) // 2
    return np.column_stack([starts, starts + sizes])


def cut(ranges: np.ndarray, most: int) -> list[np.ndarray]:
    """The same rows, in equal parts of at most `most`.

    Examples
    --------
    >>> [part.tolist() for part in cut(np.array([[0, 4], [10, 12]]), most=4)]
    [[[0, 3]], [[3, 4], [10, 12]]]
    """
    ends = np.cumsum(np.diff(ranges))
    counted = np.column_stack([ends - np.diff(ranges)[:, 0], ends])
    parts = []
    for bounds in pairwise(_edges(int(ends[-1]), -(-int(ends[-1]) // most))):
        part = counted.clip(*bounds) + ranges[:, :1] - counted[:, :1]
        parts.append(part[part[:, 0] < part[:, 1]])
    return parts


def inside(ranges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The index of those `positions` that lie in the rising (start, stop) `ranges`.

    Examples
    --------
    >>> inside(np.array([[0, 2], [5, 6]]), np.array([1, 2, 5, 6])).tolist()
    [0, 2]
    """
    return np.flatnonzero(np.searchsorted(ranges.ravel(), positions, "right") % 2)


def _edges(n_rows: int, n_slices: int) -> np.ndarray:
    whole, spare = divmod(n_rows, n_slices)
    steps = np.arange(n_slices + 1)
    return steps * whole + steps * spare // n_slices
