"""Whether new rows still look like the training rows, in their missing and unseen values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows

ROWS_PER_BATCH = 2048
FAMILIAR = 2  # Rows of the training sample in which a token must occur.
SMALLEST_SHIFT = 0.05
STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Gaps:
    """Mergeable counts of `missing` cells and `unseen` tokens, by column.

    They are estimates: `looked` rows stand for `rows`.
    """

    rows: int
    looked: int
    missing: np.ndarray
    unseen: np.ndarray

    def merge(self, other: Self) -> Self:
        mine, theirs = vars(self), vars(other)
        return type(self)(**{name: mine[name] + theirs[name] for name in mine})


@dataclass(frozen=True)
class Baseline:
    """The training rows' `gaps`, and the sorted hashes of the tokens that count as seen."""

    gaps: Gaps
    familiar: np.ndarray

    @classmethod
    def of(cls, sample: Rows, encoding: Encoding) -> Self:
        familiar, unseen = [np.empty(0, np.uint32)], []
        for j in range(len(encoding.categories)):
            tokens = sample["tokens"][:, j].copy()
            values, counts = np.unique(tokens[tokens != encoding.empty[j]], return_counts=True)
            familiar.append(values[counts >= FAMILIAR])
            # As a new row would see them: a row's own token is familiar only through the others.
            unseen.append(counts[counts <= FAMILIAR].sum())
        gaps = Gaps(len(sample), len(sample), _missing(sample, encoding).sum(0), np.array(unseen))
        return cls(gaps, np.sort(np.concatenate(familiar)))

    def measure(self, rows: Rows, encoding: Encoding) -> Gaps:
        sample = rows.take(np.arange(0, len(rows), max(1, len(rows) // ROWS_PER_BATCH)))
        n_categories = len(encoding.categories)
        missing, tokens = _missing(sample, encoding), sample["tokens"][:, :n_categories]
        nearest = np.append(self.familiar, np.uint32(0))[np.searchsorted(self.familiar, tokens)]
        unseen = (nearest != tokens) & ~missing[:, :n_categories]
        scale = len(rows) / max(len(sample), 1)
        return Gaps(len(rows), len(sample), missing.sum(0) * scale, unseen.sum(0) * scale)

    def missing_shares(self, encoding: Encoding) -> dict[str, float]:
        shares = (self.gaps.missing / self.gaps.rows).tolist()
        return dict(zip(encoding.categories + encoding.numbers, shares, strict=True))

    def shifts(self, now: Gaps, encoding: Encoding) -> list[dict[str, Any]]:
        """The shares that have moved by more than is usual, and by more than chance."""
        found = []
        for kind in ("missing", "unseen"):
            old, new = (getattr(gaps, kind) / gaps.rows for gaps in (self.gaps, now))
            noise = np.sqrt(0.25 / self.gaps.looked + 0.25 / now.looked)
            moved = np.abs(new - old) > SMALLEST_SHIFT + STANDARD_ERRORS * noise
            names = encoding.categories + encoding.numbers
            found += [
                {"column": names[j], "kind": kind, "training": float(old[j]), "now": float(new[j])}
                for j in np.flatnonzero(moved)
            ]
        return found

    def saved(self) -> dict[str, Any]:
        return {"gaps": vars(self.gaps), "familiar": self.familiar}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        return cls(Gaps(**saved["gaps"]), saved["familiar"])


def _missing(rows: Rows, encoding: Encoding) -> np.ndarray:
    empty = encoding.empty[: len(encoding.categories)]
    return np.hstack([rows["tokens"][:, : len(empty)] == empty, np.isnan(rows["numbers"])])
