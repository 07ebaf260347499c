"""What a model keeps of its training rows, to compare later logs with."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from ctr_dask.checks.content import category_cells, missing_cells, number_cells
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows

FAMILIAR = 2  # Rows of the training sample in which a token must occur.
MOST_FAMILIAR = 1 << 18
COMMON = 0.005  # The share of rows from which a token counts as common.
RARE = 0.001  # Smaller shares are stored as 0, which keeps a model file small.
LEVELS = np.linspace(0, 1, 101)
NUMBER_ROWS = 1 << 15


@dataclass(frozen=True)
class TokenProfile:
    """A category in the training rows.

    Attributes
    ----------
    distinct, common
        The number of familiar tokens, and the share of rows whose token is common.
    skew
        How many times the commonest token's rows exceed an even share: near 1 for a date.
    turnover
        The share of the later half's tokens that the earlier half lacks: near 1 for a date.
    explained
        The share of the label's variance that the column explains by itself, beyond chance.
    """

    distinct: int
    common: float
    skew: float
    turnover: float
    explained: float

    @classmethod
    def of(cls, tokens: np.ndarray, labels: np.ndarray) -> Self:
        """Profile the filled cells of a column, in the log's order."""
        if len(tokens) < 2:
            return cls(0, 0.0, 1.0, 0.0, 0.0)
        _, first, groups, counts = np.unique(
            tokens, return_index=True, return_inverse=True, return_counts=True
        )
        n, half, centred = len(tokens), len(tokens) // 2, labels - labels.mean()
        between = float((np.bincount(groups, centred) ** 2 / counts).sum())
        # Chance gives each token one variance, give or take the root of two.
        by_chance = len(counts) + 3 * (2 * len(counts)) ** 0.5
        variance = float(centred.var())
        return cls(
            distinct=int(np.count_nonzero(counts >= FAMILIAR)),
            common=float(counts[counts >= max(COMMON * n, 10)].sum() / n),
            skew=float(counts.max() / counts.mean()),
            turnover=float(np.mean(first[groups[half:]] >= half)),
            explained=max(between / variance - by_chance, 0.0) / n if variance else 0.0,
        )


@dataclass(frozen=True, eq=False)
class NumberProfile:
    """A number in the training rows, in the log's own unit.

    Attributes
    ----------
    quantiles, sizes
        The percentiles of its values, and of their sizes where not 0. Empty if there are none.
    distinct, whole
        How many values it takes, and whether all are whole.
    ordered
        Whether it rises or falls along the log, as a day or a counter does.
    """

    quantiles: np.ndarray
    sizes: np.ndarray
    distinct: int
    whole: bool
    ordered: bool

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Profile a column, in the log's order."""
        values = values[~np.isnan(values)]
        distinct, ranks = np.unique(values, return_inverse=True)
        trend = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] if len(distinct) > 1 else 0.0
        quantiles, sizes = _percentiles(values), _percentiles(np.abs(values[values != 0]))
        whole = np.allclose(distinct, distinct.round(), rtol=1e-5, atol=0)
        return cls(quantiles, sizes, len(distinct), bool(whole), bool(abs(trend) > 0.8))


@dataclass(frozen=True)
class Baseline:
    """A summary of `rows` sampled training rows. Models of 0.1.0 have no shares or profiles.

    Attributes
    ----------
    missing, unseen
        By column, the share of rows that have no value, and that have an unfamiliar token.
    familiar, shares
        The sorted hashes of the tokens that count as seen, and each one's share of the rows.
    """

    rows: int
    missing: dict[str, float]
    unseen: dict[str, float]
    familiar: np.ndarray
    shares: np.ndarray | None
    tokens: dict[str, TokenProfile]
    numbers: dict[str, NumberProfile]

    @classmethod
    def of(cls, sample: Rows, encoding: Encoding) -> Self:
        sample, n = sample.take(np.argsort(sample.positions)), max(len(sample), 1)
        labels = sample["label"].astype(np.float64)
        familiar, shares = [np.empty(0, np.uint32)], [np.empty(0)]
        unseen, profiles, gaps = {}, {}, missing_cells(sample, encoding)
        for name, tokens in category_cells(sample, encoding).items():
            values, counts = np.unique(tokens[~gaps[name]], return_counts=True)
            familiar.append(values[counts >= FAMILIAR])
            shares.append(counts[counts >= FAMILIAR] / n)
            # As a new row would see them: a row's own token is familiar only through the others.
            unseen[name] = float(counts[counts <= FAMILIAR].sum() / n)
            profiles[name] = TokenProfile.of(tokens[~gaps[name]], labels[~gaps[name]])
        fewer = sample.take(np.linspace(0, n - 1, min(len(sample), NUMBER_ROWS), dtype=np.intp))
        numbers = {name: NumberProfile.of(x) for name, x in number_cells(fewer, encoding).items()}
        missing = {name: float(gap.sum() / n) for name, gap in gaps.items()}
        return cls(n, missing, unseen, *_by_hash(familiar, shares), profiles, numbers)

    def share_of(self, tokens: np.ndarray) -> np.ndarray:
        """Each token's share of the training rows: 0 if unfamiliar, otherwise at least `RARE`."""
        if not len(self.familiar):
            return np.zeros(len(tokens))
        at = np.searchsorted(self.familiar, tokens).clip(max=len(self.familiar) - 1)
        return (self.familiar[at] == tokens) * (
            RARE if self.shares is None else self.shares[at].clip(RARE)
        )

    def joined(self, other: Self) -> Self:
        """This baseline, to which the tokens of `other` are familiar too."""
        hashes = [self.familiar, other.familiar]
        familiar, shares = _by_hash(hashes, [self.share_of(hashes[0]), other.share_of(hashes[1])])
        return replace(self, familiar=familiar, shares=shares)

    def saved(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        tokens = {name: TokenProfile(**each) for name, each in saved["tokens"].items()}
        numbers = {name: NumberProfile(**each) for name, each in saved["numbers"].items()}
        return replace(cls(**saved), tokens=tokens, numbers=numbers)


def _percentiles(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, LEVELS, method="nearest") if len(values) else values


def _by_hash(hashes: list[np.ndarray], shares: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The most frequent tokens in order of hash. Of a token listed twice, the first counts."""
    distinct, first = np.unique(np.concatenate(hashes), return_index=True)
    own = np.concatenate(shares).astype(np.float32)[first]
    own[own <= RARE] = 0
    kept = np.sort(np.lexsort((first, -own))[:MOST_FAMILIAR])
    return distinct[kept], own[kept]
