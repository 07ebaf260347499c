"""Telling rows that were given twice from rows that are alike by nature.

Rows that are alike by nature each had their own chance of a click. Copies share one label.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import bdtrc

from ctr_dask.checks.content import content_hashes, within
from ctr_dask.features.rows import Rows

SAMPLE_ROWS = 1 << 17
MOST_ALIKE = 32  # Rows kept of one content. A log of few columns has millions of some.
HARMLESS_SHARE = 0.02  # Of held-out rows. So few flatter log loss by about 0.002 at most.

# How far from chance towards always the labels of natural pairs may agree: at most, at least,
# and how far beyond what larger groups show, or where the groups' sizes are unnatural already.
MOST_AGREEMENT, LEAST_AGREEMENT, MARGIN = 0.7, 0.5, 0.35
DOUBT = 1e-3
ENOUGH_GROUPS = 30


@dataclass(frozen=True)
class ContentSample:
    """A share `rate` of a log's rows, chosen by content, so that a row's copies come with it.

    The `rows` have the fields `content`, `label` and any `weight`, and those that a split looks at.
    The `checksum` is of all the log's rows, or 0 if that is not known.
    """

    rows: Rows
    rate: float
    checksum: int = 0

    @classmethod
    def of(cls, rows: Rows, log_rows: int) -> Self:
        """Sample some rows of a log that has about `log_rows`."""
        rate = min(1.0, SAMPLE_ROWS / max(log_rows, 1))
        index, hashes, checksum = content_hashes(rows, rate)
        kept = [name for name in ("label", "weight", "key", "moment") if rows.get(name) is not None]
        records = np.empty(len(index), [("content", "u8"), *((n, rows[n].dtype) for n in kept)])
        records["content"] = hashes
        for name in kept:
            records[name] = rows[name][index]
        sample = cls(Rows(records, rows.positions[index]), rate, checksum)
        return sample._capped() if len(index) > MOST_ALIKE**2 else sample

    def after(self, first: int) -> Self:
        """The same sample, of rows that come after `first` others."""
        return replace(self, rows=replace(self.rows, positions=self.rows.positions + first))

    def merge(self, other: Self) -> Self:
        rate = min(self.rate, other.rate)
        rows = Rows.join([self.at(rate).rows, other.at(rate).rows])
        both = type(self)(rows, rate, (self.checksum + other.checksum) % 2**64)
        if len(both.rows) > 4 * SAMPLE_ROWS:
            both = both._capped()
            while len(both.rows) > 2 * SAMPLE_ROWS:  # The log is longer than was thought.
                both = both.at(both.rate / 2)
        return both

    def at(self, rate: float) -> Self:
        if rate >= self.rate:
            return self
        kept = np.flatnonzero(within(self.rows["content"], rate))
        return replace(self, rows=self.rows.take(kept), rate=rate)

    def _capped(self) -> Self:
        kept = _few_of_each(self.rows["content"], self.rows.positions)
        return replace(self, rows=self.rows.take(kept))


@dataclass(frozen=True)
class Copies:
    """The `share` of held-out `rows` with a copy among the training rows, and the `evidence`."""

    share: float
    rows: str
    evidence: str


def find_copies(training: Rows, held_out: Sequence[Rows], common: float) -> Copies | None:
    """The copies that cross a split, if they are enough to flatter its scores.

    Parameters
    ----------
    training, held_out
        Rows of `ContentSample`s of one rate.
    common
        The log's `common_share`.
    """
    rows = Rows.join([training, *held_out])
    kept = _few_of_each(rows["content"], rows.positions)
    rows, trained = rows.take(kept), kept < len(training)
    if trained.all() or not trained.any():
        return None
    groups = np.unique(rows["content"], return_inverse=True)[1]
    labels = np.unique(rows["label"], return_inverse=True)[1]
    # A cell is the rows of one content and one label.
    _, first, cells, counts = np.unique(
        groups * (labels.max() + 1) + labels,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    sizes, labels = np.bincount(groups)[groups[first]], labels[first]
    # Only the rarer labels are evidence: two non-clicks agree whatever they are.
    frequencies = np.bincount(labels)
    rare = labels != (0 if 2 * frequencies[0] > frequencies.max() else frequencies.argmax())
    if not rare.any():
        return None
    # Where few columns make most of the repeats, those columns may well decide the label.
    few_columns = common > 0.5 * counts[sizes > 1].sum() / counts.sum()
    if few_columns and (counts == sizes).all():
        return None
    twinned = (np.bincount(cells, trained) > 0)[cells] & ~trained
    for suspect, evidence in (
        _agreeing(counts, sizes, labels, rare, few_columns),
        _multiplied(counts, rare),
    ):
        crossing, clicks = twinned & suspect[cells], rare[cells] & ~trained
        if (share := crossing[~trained].mean()) >= HARMLESS_SHARE:
            return Copies(float(share), "rows", evidence)
        if clicks.any() and (share := crossing[clicks].mean()) >= HARMLESS_SHARE:
            return Copies(float(share), "rows of the rarer label", evidence)
    return None


def common_share(sample: Rows, n_rows: int) -> float:
    """The share of rows whose values are so common that chance would make another like them."""
    lists = np.zeros(len(sample))
    if len(sample.bag):
        lists = np.diff(np.append(0, np.cumsum(sample.bag, dtype=np.int64))[sample.bag_bounds()])
    expected = np.full(len(sample), float(n_rows))
    for cells in (*sample["tokens"].T, *sample["numbers"].T, lists):
        _, groups, counts = np.unique(cells, return_inverse=True, return_counts=True)
        expected *= np.maximum(counts[groups] - 2, 0) / len(sample)  # Less the row and its copy.
        if not (expected > 0.1).any():
            return 0.0
    return float(np.mean(expected > 0.1))


def _agreeing(
    counts: np.ndarray, sizes: np.ndarray, labels: np.ndarray, rare: np.ndarray, few_columns: bool
) -> tuple[np.ndarray, str]:
    """The cells in groups of a size at which labels agree more than a predictable label would."""
    shares = np.bincount(labels) / len(labels)
    chance = float(shares[labels[rare]].mean())
    agreement = (counts - 1) / np.maximum(sizes - 1, 1)
    spectrum = np.bincount(counts, minlength=MOST_ALIKE + 1)
    suspect, agreed, looked = np.zeros(len(counts), np.bool_), 0.0, 0

    def observed(chosen: np.ndarray) -> float:
        return float(np.average(agreement[chosen], weights=counts[chosen]))

    for size in np.unique(sizes[rare & (sizes > 1)]):
        natural = 1.0 if few_columns else MOST_AGREEMENT
        if np.count_nonzero(larger := rare & (sizes > size) & (sizes % size > 0)) >= ENOUGH_GROUPS:
            beyond_chance = (observed(larger) - chance) / (1 - chance)
            natural = min(natural, max(beyond_chance + MARGIN, LEAST_AGREEMENT))
        if _too_many(spectrum, size):
            natural = MARGIN
        chosen = rare & (sizes == size)
        n, rate = int(chosen.sum()), observed(chosen)
        trials = int(n * np.log2(size))  # A large group of one label says more than a pair.
        if bdtrc(int(trials * rate) - 1, trials, chance + natural * (1 - chance)) < DOUBT:
            suspect |= (sizes == size) & (counts == size)
            agreed, looked = agreed + n * rate, looked + n
    return suspect, (
        f"A row of the rarer label shares it with {agreed / max(looked, 1):.0%} of the rows "
        f"that are like it, where chance gives {chance:.0%}"
    )


def _too_many(spectrum: np.ndarray, m: int) -> bool:
    """Whether more rows occur `m` times than independent draws from any distribution allow.

    If n(m) rows occur m times, then m! n(m) is log-convex, by the Cauchy-Schwarz inequality.
    """
    if m + 1 >= MOST_ALIKE:
        return False
    fewer, more = (n + 3 * n**0.5 + 3 for n in spectrum[[m - 1, m + 1]])
    return spectrum[m] - 3 * spectrum[m] ** 0.5 > (fewer * more * (m + 1) / m) ** 0.5


def _multiplied(counts: np.ndarray, rare: np.ndarray) -> tuple[np.ndarray, str]:
    """The cells of a log that was repeated whole, which shows even among many natural copies."""
    exact = counts[rare & (counts < MOST_ALIKE)]
    for times in (2, 3, 5, 7):
        hits = np.count_nonzero(exact % times == 0)
        if hits > 0.85 * len(exact) and bdtrc(hits - 1, len(exact), 0.7) < DOUBT:
            evidence = (
                f"Of {len(exact):,} different rows of the rarer label, {hits:,} occur {times} "
                "times or a multiple of that"
            )
            return (counts % times == 0) & (counts < MOST_ALIKE), evidence
    return np.zeros(len(counts), np.bool_), ""


def _few_of_each(contents: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The index of up to `MOST_ALIKE` rows of each content, from all over the log."""
    ordered = np.sort(contents)
    if not (ordered[MOST_ALIKE:] == ordered[:-MOST_ALIKE]).any():
        return np.arange(len(contents))
    order = np.lexsort((positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15), contents))
    return order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < MOST_ALIKE]
