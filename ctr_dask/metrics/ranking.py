"""Rows in order of score, in bounded memory: what AUC, curves and lift are computed from."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctr_dask.common.jit import kernel
from ctr_dask.metrics.sums import Z_95, Floats, dot

# The most groups that a ranking keeps. Pooling moves AUC by well under 1 / RESOLUTION.
RESOLUTION = 49152


@kernel
def pool(scores: Floats, others: NDArray, clicks: NDArray, resolution: int) -> Floats:
    """The (scores, non-clicks, clicks) of at most `resolution` groups. Scores ascend from 0.

    Equal scores always share a group; distinct ones only if there are too many. Groups are then
    even steps along the ROC curve, where each class counts alike, so rare clicks stay apart.
    """
    distinct, all_others, all_clicks = 0, 0.0, 0.0
    for i in range(len(scores)):
        distinct += i == 0 or scores[i] != scores[i - 1]
        all_others += others[i]
        all_clicks += clicks[i]
    steps = resolution / max(int(all_others > 0) + int(all_clicks > 0), 1)
    per_other = 1 / all_others if all_others > 0 else 0.0
    per_click = 1 / all_clicks if all_clicks > 0 else 0.0

    groups = np.zeros((3, min(distinct, resolution)))
    anchors = np.zeros(groups.shape[1])
    last, last_step, i = -1, -1, 0
    others_passed, clicks_passed, start, anchor = 0.0, 0.0, 0.0, 0.0
    while i < len(scores):
        score, new_others, new_clicks = scores[i], 0.0, 0.0
        while i < len(scores) and scores[i] == score:
            new_others += others[i]
            new_clicks += clicks[i]
            i += 1
        if new_others + new_clicks == 0:
            continue
        others_passed += new_others * per_other
        clicks_passed += new_clicks * per_click
        # A tenth of the non-clicks' steps go to their very top, which decides precision.
        above = 1 - others_passed
        tip = max(1 - 50 * above, 0.0) + max(1 - 2000 * above, 0.0)
        end = steps * (0.9 * others_passed + 0.05 * tip + clicks_passed)
        # A score goes where its middle falls. Filling each group up to a limit instead would
        # start most groups with a click, which biases AUC upwards.
        step, start = min(int((start + end) / 2), resolution - 1), end
        # Arithmetic in place of a branch, which would be mispredicted half of the time.
        opens = (step != last_step) | (distinct <= resolution)
        last, last_step = last + opens, step
        anchors[last] = anchor = max(anchor, score * opens)
        groups[0, last] += (score - anchor) * (new_others + new_clicks)
        groups[1, last] += new_others
        groups[2, last] += new_clicks
    for g in range(last + 1):
        # The mean, taken from the first score so that a lone value stays exact and still ties.
        groups[0, g] = anchors[g] + groups[0, g] / (groups[1, g] + groups[2, g])
    return groups[:, : last + 1].copy()


@kernel
def pool_each(
    groups: Floats, ends: NDArray[np.intp], resolutions: NDArray[np.intp]
) -> tuple[NDArray[np.intp], Floats]:
    """Pool each stretch of `groups` on its own. Also gives the stretch of each new group."""
    owners, pooled = np.empty(resolutions.sum(), np.intp), np.empty((3, resolutions.sum()))
    start, size = 0, 0
    for key, end in enumerate(ends):
        part = pool(
            groups[0, start:end], groups[1, start:end], groups[2, start:end], resolutions[key]
        )
        for g in range(part.shape[1]):
            owners[size] = key
            for field in range(3):
                pooled[field, size] = part[field, g]
            size += 1
        start = end
    return owners[:size].copy(), pooled[:, :size].copy()


@dataclass(frozen=True, eq=False)
class Ranking:
    """Ascending scores, with the weight of non-clicks and of clicks at each.

    Exact up to `resolution` distinct scores; beyond that, neighbours are pooled.
    """

    scores: Floats
    others: Floats
    clicks: Floats
    resolution: int = RESOLUTION

    @classmethod
    def of(
        cls,
        clicked: NDArray[np.bool_],
        probabilities: Floats,
        weights: Floats | None = None,
        resolution: int = RESOLUTION,
    ) -> Self:
        if weights is not None:
            order = np.argsort(probabilities)
            weights = weights[order]
            clicks = weights * clicked[order]
            return cls.pooled(probabilities[order], weights - clicks, clicks, resolution)
        # Non-negative floats sort as their bits do. With the label in place of the sign bit,
        # a plain sort does the work of an argsort in a fraction of its time.
        keys = probabilities.view(np.uint64) << 1
        keys |= clicked
        keys.sort()
        hits = keys.astype(np.uint8) & 1
        keys >>= 1
        return cls.pooled(keys.view(np.float64), hits ^ 1, hits, resolution)

    @classmethod
    def pooled(cls, scores: Floats, others: NDArray, clicks: NDArray, resolution: int) -> Self:
        scores, others, clicks = pool(scores, others, clicks, resolution)
        return cls(scores, others, clicks, resolution)

    def merge(self, other: Self) -> Self:
        scores = np.concatenate([self.scores, other.scores])
        # The stable sort finds the two ascending runs and joins them in linear time.
        order = np.argsort(scores, kind="stable")
        others = np.concatenate([self.others, other.others])[order]
        clicks = np.concatenate([self.clicks, other.clicks])[order]
        return self.pooled(scores[order], others, clicks, self.resolution)

    def from_top(self) -> tuple[Floats, Floats]:
        """The non-clicks and the clicks in the best 0, 1, 2, ... groups."""
        return running_total(self.others[::-1]), running_total(self.clicks[::-1])

    def has_both_classes(self) -> bool:
        return bool(self.others.any() and self.clicks.any())

    def roc_auc(self) -> float | None:
        """The chance that a click scores above a non-click, a tie counting half."""
        if not self.has_both_classes():
            return None
        return dot(self.clicks, _placements(self.others)) / float(self.clicks.sum())

    def roc_auc_interval(self, effective_rows: Floats) -> list[float] | None:
        """The 95% interval of DeLong et al. (1988), given the number of rows of each class."""
        auc = self.roc_auc()
        if auc is None or effective_rows.min() < 2:
            return None
        spreads = [
            np.average((1 - _placements(self.clicks) - auc) ** 2, weights=self.others),
            np.average((_placements(self.others) - auc) ** 2, weights=self.clicks),
        ]
        half = Z_95 * math.sqrt((spreads / (effective_rows - 1)).sum())
        return [max(auc - half, 0.0), min(auc + half, 1.0)]

    def share_below(self, scores: Floats, clicks: bool) -> Floats:
        """The share of the `clicks`, or of the non-clicks, below each score; a tie counts half."""
        return np.interp(scores, self.scores, _placements(self.clicks if clicks else self.others))

    def average_precision(self) -> float | None:
        if not self.clicks.any():
            return None
        others, clicks = self.from_top()
        return dot(self.clicks[::-1], clicks[1:] / (clicks + others)[1:]) / float(clicks[-1])

    def slices(self, parts: int) -> tuple[float, Floats, Floats]:
        """The weight of one of `parts` equal slices, and their click rates and mean scores.

        The best scores come first. Tied rows are spread evenly over the slices that they span.
        """
        weights = (self.others + self.clicks)[::-1]
        reached = running_total(weights)
        edges = np.linspace(0, reached[-1], parts + 1)
        size = float(reached[-1] / parts)
        rates, scores = (
            (np.diff(np.interp(edges, reached, running_total(amounts))) / size).clip(0, 1)
            for amounts in (self.clicks[::-1], self.scores[::-1] * weights)
        )
        return size, rates, scores


def running_total(amounts: Floats) -> Floats:
    """The sums of the first 0, 1, 2, ... amounts."""
    return np.concatenate([[0.0], np.cumsum(amounts)])


def thinned(progress: Floats, points: int) -> NDArray[np.intp]:
    """About `points` positions spread evenly along an ascending series, with both ends."""
    after = np.searchsorted(progress, np.linspace(progress[0], progress[-1], points))
    # Keep the start of a long step too, or the line would cut its corner.
    long = after[progress[after] - progress[np.maximum(after - 1, 0)] > progress[-1] / points]
    return np.unique(np.concatenate([after, long - 1, [len(progress) - 1]]))


def _placements(weights: Floats) -> Floats:
    """The share of a class that lies below each group, counting half of the group's own."""
    return (np.cumsum(weights) - weights / 2) / weights.sum()
