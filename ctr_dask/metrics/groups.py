"""Click metrics for each value of a column, such as a site, a device or a day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctr_dask.metrics.ranking import Ranking, pool_each
from ctr_dask.metrics.sums import (
    Floats,
    Result,
    as_clicks,
    as_probabilities,
    as_weights,
    click_losses,
    ratio,
)

MOST_VALUES = 8192
# The values' rankings share this many groups by their sizes, on top of a few each.
SHARED_RESOLUTION = 49152
LEAST_RESOLUTION = 32

OTHER_VALUES = "(other values)"


@dataclass(frozen=True, eq=False)
class GroupSummary:
    """Sums and a ranking for each of the most frequent values, known by integer keys.

    Up to `MOST_VALUES` values, every row is counted under its own. Beyond that the rarest are
    forgotten, and a value that may have lost rows in that way is marked as incomplete.

    Examples
    --------
    >>> summary = GroupSummary.of([7, 7, 9], [1, 0, 0], [0.6, 0.2, 0.1])
    >>> [(g["value"], g["rows"], g["roc_auc"]) for g in summary.result({7: "ios", 9: "web"})]
    [('ios', 2, 1.0), ('web', 1, None)]
    """

    keys: NDArray[np.int64]  # ascending
    sums: Floats  # by key: rows, weight, clicks, predictions, loss
    complete: NDArray[np.bool_]
    forgotten: Floats  # the same sums, for all rows whose key is not kept
    owners: NDArray[np.intp]  # for each group of scores, its key's position; ascending
    groups: Floats  # scores, non-clicks and clicks

    @classmethod
    def of(
        cls,
        keys: ArrayLike,
        labels: ArrayLike,
        probabilities: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> Self:
        clicked = as_clicks(labels)
        p, w = as_probabilities(probabilities, len(clicked)), as_weights(weights, len(clicked))
        w = np.ones(len(p)) if w is None else w
        values, owners = np.unique(np.asarray(keys).astype(np.int64), return_inverse=True)
        clicks = w * clicked
        amounts = (None, w, clicks, w * p, w * click_losses(clicked, p))
        sums = np.stack([np.bincount(owners, a, len(values)) for a in amounts], 1, dtype=np.float64)
        complete, groups = np.ones(len(values), np.bool_), np.stack([p, w - clicks, clicks])
        return cls._bounded(values, sums, complete, np.zeros(len(amounts)), owners, groups)

    def merge(self, other: Self) -> Self:
        keys = np.union1d(self.keys, other.keys)
        sums, complete = np.zeros((len(keys), len(self.forgotten))), np.ones(len(keys), np.bool_)
        owners = []
        for part in (self, other):
            places = np.searchsorted(keys, part.keys)
            sums[places] += part.sums
            whole = np.full(len(keys), not part.forgotten[0])
            whole[places] = part.complete
            complete &= whole
            owners.append(places[part.owners])
        groups = np.concatenate([self.groups, other.groups], axis=1)
        forgotten = self.forgotten + other.forgotten
        return self._bounded(keys, sums, complete, forgotten, np.concatenate(owners), groups)

    @classmethod
    def _bounded(
        cls,
        keys: NDArray[np.int64],
        sums: Floats,
        complete: NDArray[np.bool_],
        forgotten: Floats,
        owners: NDArray[np.intp],
        groups: Floats,
    ) -> Self:
        if len(keys) > MOST_VALUES:
            kept = np.zeros(len(keys), np.bool_)
            kept[np.argsort(-sums[:, 0], kind="stable")[:MOST_VALUES]] = True
            forgotten = forgotten + sums[~kept].sum(axis=0)
            keys, sums, complete = keys[kept], sums[kept], complete[kept]
            groups, owners = groups[:, kept[owners]], (np.cumsum(kept) - 1)[owners[kept[owners]]]
        order = np.argsort(groups[0])
        # NumPy sorts 16-bit integers by radix, in linear time.
        order = order[np.argsort(owners.astype(np.uint16)[order], kind="stable")]
        ends = np.cumsum(np.bincount(owners, minlength=len(keys)))
        shares = sums[:, 0] / max(sums[:, 0].sum(), 1)
        resolutions = LEAST_RESOLUTION + (SHARED_RESOLUTION * shares).astype(np.intp)
        owners, groups = pool_each(groups.take(order, axis=1), ends, resolutions)
        return cls(keys, sums, complete, forgotten, owners, groups)

    def result(self, names: Mapping[int, str], limit: int = 1000) -> list[Result]:
        """The `limit` most frequent values that have a name, then all other rows as one entry."""
        # Unsigned 64-bit keys are stored by their bits.
        names = {int(key) % 2**64: name for key, name in names.items()}
        keys = self.keys.view(np.uint64).tolist()
        by_size = np.argsort(-self.sums[:, 0], kind="stable").tolist()
        listed = [i for i in by_size if keys[i] in names][:limit]
        entries = [
            _entry(names[keys[i]], self.sums[i], self._ranking(i).roc_auc(), self.complete[i])
            for i in listed
        ]
        rest = self.forgotten + np.delete(self.sums, listed, axis=0).sum(axis=0)
        return [*entries, _entry(OTHER_VALUES, rest, None, True)] if rest[0] else entries

    def _ranking(self, position: int) -> Ranking:
        start, end = np.searchsorted(self.owners, [position, position + 1])
        scores, others, clicks = self.groups[:, start:end]
        return Ranking(scores, others, clicks)


def shortened(entries: Sequence[Result], most: int) -> list[Result]:
    """At most so many of a `result`'s entries, the last of which holds all other rows."""
    if len(entries) <= most:
        return list(entries)
    rates = "click_rate", "mean_prediction", "log_loss"
    sums = [
        [each["rows"], each["weight"], *((each[name] or 0) * each["weight"] for name in rates)]
        for each in entries[most - 1 :]
    ]
    return [*entries[: most - 1], _entry(OTHER_VALUES, np.sum(sums, axis=0), None, True)]


def _entry(value: str, sums: Floats, roc_auc: float | None, complete: bool) -> Result:
    rows, weight, clicks, predictions, loss = sums
    return {
        "value": value,
        "rows": int(rows),
        "weight": float(weight),
        "click_rate": ratio(clicks, weight),
        "mean_prediction": ratio(predictions, weight),
        "log_loss": ratio(loss, weight),
        "roc_auc": roc_auc,
        "complete": bool(complete),
    }
