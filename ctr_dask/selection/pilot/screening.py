"""Which pairs of fields a linear model misses, found without training any of them.

A Newton step on the model's gradients gives each pair of values a weight in one half of the
rows. What those weights would gain in the other half is what the cross would gain on new rows.
"""

import heapq
import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ctr_dask.common.jit import kernel
from ctr_dask.training.parallel.kernels import renumber

u64 = np.uint64

# 1 / the variance of a cross's weights. Each pair is judged by the one that suits it best.
PRECISIONS = (2.0, 16.0, 128.0)
CODE_BITS, CELL_BITS = 22, 17  # The cells of one pair fit in the processor's cache.


class Pair(NamedTuple):
    """A cross of two `fields`, and the fall in the summed loss that it promises.

    `agreement` is that of the two halves' weights, in standard deviations of pure chance.
    """

    fields: tuple[int, int]
    gain: float
    agreement: float


class Screen:
    """Fields' `codes`, of shape (fields, rows), and what a model leaves unexplained of each row.

    The first `n_first` rows are one half. `gradients` are y - p, and `curvatures` p(1 - p).
    """

    def __init__(
        self, codes: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray, n_first: int
    ) -> None:
        self.codes = np.bitwise_and(codes, (1 << CODE_BITS) - 1, order="C").view(np.int32)
        self.sizes = [len(renumber(field, 1 << CODE_BITS)) for field in self.codes]
        self.slopes = np.column_stack([gradients, curvatures]).astype(np.float32)
        self.n_first, self.bits = n_first, min(CELL_BITS, len(gradients).bit_length() + 1)
        self.cells = np.empty((1 << self.bits, 4), np.float32)
        # Taken first, or a cross would be credited with what one of its fields explains alone.
        self.alone = [self._pair((field, field), take=True).gain for field in range(len(codes))]

    def best(self, least: float, most: int) -> list[Pair]:
        """Up to `most` pairs, best first, that each add a gain of `least` to those before."""
        varied = [field for field, size in enumerate(self.sizes) if size > 1]
        pairs = map(self._pair, combinations(varied, 2))
        queue = sorted((-pair.gain, pair.fields) for pair in pairs if pair.gain > least)
        found: list[Pair] = []
        # Gains mostly fall as other pairs are taken, so few need to be worked out again.
        while queue and len(found) < most:
            fields, gain, _ = self._pair(heapq.heappop(queue)[1])
            if gain > least and queue and gain < -queue[0][0]:
                heapq.heappush(queue, (-gain, fields))
            elif gain > least:
                found.append(self._pair(fields, take=True))
        return found

    def _pair(self, fields: tuple[int, int], take: bool = False) -> Pair:
        first, second = fields
        stride = 0 if first == second else self.sizes[second]
        n_cells = stride * self.sizes[first] or self.sizes[second]
        # Too many cells share slots.
        cells, bits = self.cells[:n_cells], self.bits * (n_cells > len(self.cells))
        codes = self.codes[first], self.codes[second]
        return Pair(fields, *_gain(*codes, stride, bits, self.slopes, self.n_first, cells, take))


@kernel
def _gain(
    first: np.ndarray,
    second: np.ndarray,
    stride: int,
    hashed_bits: int,
    slopes: np.ndarray,
    n_first: int,
    cells: np.ndarray,
    take: bool,
) -> tuple[float, float]:
    """A `Pair`'s gain and agreement. With `take`, the gradients lose what it explains."""
    times = u64(0x9E3779B97F4A7C15) if hashed_bits else u64(1)
    shift = u64(64 - hashed_bits) if hashed_bits else u64(0)
    cells[:] = 0
    for at, start, stop in ((0, 0, n_first), (2, n_first, len(first))):
        for i in range(u64(start), u64(stop)):
            slot = ((u64(first[i]) * u64(stride) + u64(second[i])) * times) >> shift
            cells[slot, u64(at)] += slopes[i, 0]
            cells[slot, u64(at + 1)] += slopes[i, 1]
    agreed, costs, variances = np.zeros((3, len(PRECISIONS)))
    for cell in range(len(cells)):
        g1, h1, g2, h2 = cells[cell, 0], cells[cell, 1], cells[cell, 2], cells[cell, 3]
        for k in range(len(PRECISIONS) if h1 * h2 > 0 else 0):
            r1, r2 = 1 / (h1 + PRECISIONS[k]), 1 / (h2 + PRECISIONS[k])
            agreed[k] += g1 * g2 * (r1 + r2)
            costs[k] += ((g1 * r1) ** 2 * h2 + (g2 * r2) ** 2 * h1) / 2
            variances[k] += h1 * h2 * (r1 + r2) ** 2
    k = int(np.argmax(agreed - costs))
    for i in range(u64(len(first) * take)):
        slot = ((u64(first[i]) * u64(stride) + u64(second[i])) * times) >> shift
        curvature = cells[slot, 1] + cells[slot, 3] + PRECISIONS[k]
        slopes[i, 0] -= (cells[slot, 0] + cells[slot, 2]) / curvature * slopes[i, 1]
    return agreed[k] - costs[k], agreed[k] / math.sqrt(max(variances[k], 1e-30))
