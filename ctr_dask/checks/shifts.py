"""How a log differs from a model's training rows, and whether that means a broken feed.

Ordinary change must pass. Above all, a log may be a segment: one site's, user's or hour's rows, in
which other columns are constant, empty or new with good reason.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import pdtr

from ctr_dask.checks.baseline import RARE, Baseline, NumberProfile
from ctr_dask.checks.content import category_cells, missing_cells, number_cells
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.metrics.results import Metrics, Shift, ShiftKind

SAMPLE_ROWS = 2048
SMALLEST_SHIFT, STANDARD_ERRORS = 0.05, 4
WHOLLY = 0.98
FEWEST_ROWS, MANY_ROWS = 30, 200
LARGEST_RARE_SEGMENT = 1000  # Rows that one unfamiliar user or site may have.
FEW_VALUES, MOST_CODES = 32, 400
MATTERS = 0.005  # A column's share of the label's variance.

# How many times larger or smaller typical numbers must be: where they also leave the usual range,
# and wherever they land.
UNIT_FACTOR, SURE_FACTOR = 8, 30
# Clicks are lost below this share of those predicted, and non-clicks above this multiple of odds.
LOST_CLICKS, LOST_NONCLICKS = 0.7, 3.0
DOUBT = 1e-3


@dataclass(frozen=True)
class RowSample:
    """An even sample of `n_rows` rows: those whose random `draws` fell below `rate`."""

    rows: Rows
    draws: np.ndarray
    rate: float
    n_rows: int

    @classmethod
    def of(cls, rows: Rows) -> Self:
        n = len(rows)
        rng = np.random.default_rng([n, int(rows.words()[:16].sum())])
        size = min(n, SAMPLE_ROWS)
        rate = size / n if n else 1.0
        index = np.sort(rng.choice(n, size, replace=False, shuffle=False))
        return cls(rows.take(index), rate * rng.random(size), rate, n)

    def merge(self, other: Self) -> Self:
        n_rows = self.n_rows + other.n_rows
        rate = min(self.rate, other.rate, SAMPLE_ROWS / max(n_rows, 1))
        kept = [(part, np.flatnonzero(part.draws < rate)) for part in (self, other)]
        rows = Rows.join([part.rows.take(index) for part, index in kept])
        return type(self)(rows, np.concatenate([p.draws[i] for p, i in kept]), rate, n_rows)


def find_shifts(baseline: Baseline, sample: Rows, encoding: Encoding, n_rows: int) -> list[Shift]:
    """The findings about a log of `n_rows`, from a sample of them; the `broken` ones first."""
    if not len(sample):
        return []
    log = _Comparison(baseline, sample, encoding, n_rows)
    swapped = list(log.swapped())
    named = {shift["column"] for shift in swapped}
    scaled = [shift for shift in log.numbers_changed() if shift["column"] not in named]
    found = [*swapped, *scaled, *log.missing(), *log.unseen()]
    return sorted(found, key=lambda shift: not shift["broken"])


def baseline_after(earlier: Baseline, sample: Rows, encoding: Encoding, n_rows: int) -> Baseline:
    """The baseline of a model that has learned on from a log, of which this is a sample.

    A segment or a few rows would narrow what counts as usual, so they add only their tokens.
    """
    own = Baseline.of(sample, encoding)
    segment = len(sample) and _Comparison(earlier, sample, encoding, n_rows).segment <= 0.5
    narrow = segment or len(sample) < min(SAMPLE_ROWS, earlier.rows / 2)
    broken = any(shift["broken"] for shift in find_shifts(earlier, sample, encoding, n_rows))
    return earlier.joined(own) if narrow and not broken else own.joined(earlier)


def find_lost_clicks(label: str, metrics: Metrics, training_rate: float) -> list[Shift]:
    """A finding if the clicks behind a model's `metrics` fit neither the model nor its past.

    The model's mean prediction allows for a change in the mix of rows.
    """
    click_rate, predicted = metrics["click_rate"], metrics["mean_prediction"]
    if click_rate is None or predicted is None:
        return []
    rows = metrics["effective_rows"]
    low, high = sorted([predicted, training_rate])
    lost = click_rate < min(LOST_CLICKS * predicted, 0.85 * training_rate)
    lost = lost and pdtr(rows * click_rate, rows * min(0.85 * predicted, training_rate)) < DOUBT
    lost = lost or (not click_rate and pdtr(0, rows * low) < DOUBT)
    others = (1 - high) / (1 - high + LOST_NONCLICKS * high)
    inflated = 1 - click_rate < others and pdtr(rows * click_rate - 1, 2 * rows * high) > 1 - DOUBT
    if not (lost or inflated):
        return []
    text = f"has a click rate of {click_rate:.2%}, where the model expects {predicted:.2%}"
    return [_shift(label, "clicks", training_rate, click_rate, True, text)]


class _Comparison:
    """A sample of a log beside a baseline.

    `segment` is the share of the training rows in the narrowest segment that holds the whole log.
    """

    def __init__(self, baseline: Baseline, sample: Rows, encoding: Encoding, n_rows: int) -> None:
        self.baseline, self.n = baseline, len(sample)
        self.gaps = missing_cells(sample, encoding)
        self.tokens, self.numbers = (
            {name: column[~self.gaps[name]] for name, column in cells(sample, encoding).items()}
            for cells in (category_cells, number_cells)
        )
        self.noise = np.sqrt(0.25 / baseline.rows + 0.25 / self.n)
        self.segment = min(self._segments(n_rows), default=1.0)

    def _segments(self, n_rows: int) -> Iterator[float]:
        baseline = self.baseline
        for name, tokens in self.tokens.items():
            # Columns that are numbers too are judged below, and a date makes no segment.
            profile = baseline.tokens.get(name)
            dated = profile and profile.turnover > 0.5 and baseline.unseen[name] < 0.01
            if len(tokens) < self.n or np.ptp(tokens) or dated or name in self.numbers:
                continue
            if share := baseline.share_of(tokens[:1])[0]:
                yield share
            elif baseline.unseen.get(name, 0) >= 0.01 and n_rows <= LARGEST_RARE_SEGMENT:
                yield 1 / baseline.rows
        for name, usual in baseline.numbers.items():
            values = self.numbers[name]
            # A 0 is more often a fault than a segment, and a new value is a new day.
            fixed = len(values) == self.n and not np.ptp(values) and values[0] and not usual.ordered
            if fixed and self._is_code(name, values[0]) and values[0] <= usual.quantiles[-1]:
                yield max(_share_at(usual, values[0]), 0.5 / max(usual.distinct, 1))

    def _is_code(self, name: str, value: float) -> bool:
        """Whether a number names something, such as a day, an hour or a position."""
        usual = self.baseline.numbers[name]
        if not usual.distinct:
            return False
        low, high = usual.quantiles[0], usual.quantiles[-1]
        if usual.distinct <= FEW_VALUES and low <= value <= high:
            return True
        listed = name in self.tokens and self.baseline.share_of(self.tokens[name][:1]).any()
        few = usual.whole and usual.distinct <= MOST_CODES and low <= value <= 2 * high
        return bool(value > 0 and (few or listed))

    def _within_segment(self, share: float) -> bool:
        """Whether the log's segment could lie among this share of the training rows."""
        return share >= (self.segment / 2 if self.segment > 2 * RARE else 1e-9) and self.segment < 1

    def _moved(self, old: float, new: float) -> bool:
        return abs(new - old) > SMALLEST_SHIFT + STANDARD_ERRORS * self.noise

    def missing(self) -> Iterator[Shift]:
        for name, old in self.baseline.missing.items():
            new = float(self.gaps[name].mean())
            gone = new >= WHOLLY and old <= 0.9 and not self._within_segment(old)
            # Neighbouring rows are alike, so ten are taken for one draw.
            broken = gone and old ** (self.n / 10) < DOUBT and self.n >= 10
            if broken or self._moved(old, new):
                text = f"is empty in {new:.0%} of the rows, and was in {old:.0%} in training"
                yield _shift(name, "missing", old, new, broken, text)

    def unseen(self) -> Iterator[Shift]:
        for name, old in self.baseline.unseen.items():
            tokens = self.tokens[name]
            count = int((self.baseline.share_of(tokens) == 0).sum())
            new = count / self.n
            broken = (
                count >= max(WHOLLY * len(tokens), FEWEST_ROWS)
                and not self._within_segment(old)
                and (name not in self.numbers or len(np.unique(tokens)) > FEW_VALUES)
                and self._keeps_its_values(name, tokens)
            )
            if broken or self._moved(old, new):
                text = f"has unseen values in {new:.0%} of the rows, against {old:.0%} in training"
                yield _shift(name, "unseen", old, new, broken, text)

    def _keeps_its_values(self, name: str, tokens: np.ndarray) -> bool:
        """Whether new values throughout are a fault, as they are not for a date or a session."""
        usual, distinct = self.baseline.tokens.get(name), len(np.unique(tokens))
        unseen = self.baseline.unseen[name] / max(1 - self.baseline.missing[name], 1e-9)
        if usual is None:
            return unseen < 0.05 and distinct > 2
        if distinct == 1 and unseen > 0.5:
            return not self._within_segment(1 / self.baseline.rows) and len(tokens) >= MANY_ROWS
        if min(unseen, 1) ** (len(tokens) / 10) > DOUBT or (unseen > 0.5 and usual.common < 0.1):
            return False
        respelled = usual.common >= 0.1 and distinct >= max(2, min(usual.distinct / 2, 20))
        collapsed = distinct == 1 and (usual.distinct > MOST_CODES or usual.skew > 2.5)
        # Each sign alone also fits a column that is new every day.
        signs = usual.explained > MATTERS, usual.turnover < 0.5, respelled or collapsed
        return sum(signs) >= 2

    def numbers_changed(self) -> Iterator[Shift]:
        for name, usual in self.baseline.numbers.items():
            values = self.numbers[name]
            sizes = np.abs(values[values != 0])
            if len(sizes) >= 3 and len(usual.sizes) and self._rescaled(usual, sizes):
                old, new = float(usual.sizes[50]), float(np.median(sizes))
                text = (
                    f"seems to have changed its unit: a typical value is {new:.4g}, up to "
                    f"{sizes.max():.4g}, and was {old:.4g}, up to {usual.sizes[-1]:.4g}"
                )
                yield _shift(name, "scale", old, new, True, text)
            elif len(values) >= FEWEST_ROWS and usual.distinct > 1 and not np.ptp(values):
                share = _share_at(usual, values[0])
                if usual.ordered or self._is_code(name, values[0]) or self._within_segment(share):
                    continue
                inside = usual.quantiles[0] <= values[0] <= usual.quantiles[-1]
                fixed_by_segment = self.segment <= 0.5 and inside
                if not fixed_by_segment and share ** (len(values) / 10) < DOUBT:
                    text = f"is {values[0]:.6g} in every row, and varied in training"
                    yield _shift(name, "constant", share, 1.0, True, text)

    def _rescaled(self, usual: NumberProfile, sizes: np.ndarray) -> bool:
        # So few training values do not show the range.
        if self.baseline.rows * (1 - _share_at(usual, 0.0)) < FEWEST_ROWS or usual.distinct < 2:
            return False
        least, low, middle, high, most = (usual.sizes[i] for i in (0, 2, 50, 98, 100))
        if np.count_nonzero(sizes > SURE_FACTOR * most) >= max(0.1 * len(sizes), 3):
            return True
        typical = float(np.median(sizes))
        factor = max(typical / middle, middle / typical)
        if usual.ordered:
            return False
        # A segment's median lies no further out than half of its share of the rows.
        outside = factor >= UNIT_FACTOR and not low <= typical <= high
        if outside and self.segment > 0.05 and len(sizes) >= FEWEST_ROWS:
            return True
        if self.segment <= 0.5 or len(sizes) < FEWEST_ROWS or usual.distinct <= FEW_VALUES:
            return factor >= UNIT_FACTOR and not least / 3 <= typical <= 3 * most
        sure = factor >= SURE_FACTOR and len(sizes) >= MANY_ROWS
        return sure or not least / 2 <= typical <= 2 * most

    def swapped(self) -> Iterator[Shift]:
        """Pairs of numbers that each look like the other's training values, and not their own."""
        strange = {
            name: gap
            for name in self.baseline.numbers
            if (gap := self._distance(name, name)) > 0.1 + STANDARD_ERRORS * self.noise
        }
        for pair in combinations(strange, 2):
            both: Sequence[tuple[str, str]] = [pair, pair[::-1]]
            if all(self._distance(one, other) < strange[one] / 3 for one, other in both):
                for one, other in both:
                    text = f"holds what {other!r} held in training, so the two seem swapped"
                    yield _shift(one, "swapped", None, None, True, text)

    def _distance(self, name: str, trained: str) -> float:
        """The Kolmogorov-Smirnov distance to a training column, with missing values lowest."""
        values, quantiles = np.sort(self.numbers[name]), self.baseline.numbers[trained].quantiles
        points = np.concatenate([[-np.inf], quantiles, values[:: len(values) // 100 + 1]])
        shares = [
            missing + (1 - missing) * np.searchsorted(each, points, "right") / max(len(each), 1)
            for each, missing in (
                (values, 1 - len(values) / self.n),
                (quantiles, self.baseline.missing[trained]),
            )
        ]
        return float(np.abs(shares[0] - shares[1]).max())


def _share_at(usual: NumberProfile, value: float) -> float:
    return float(np.mean(np.equal(usual.quantiles, value))) if usual.distinct else 0.0


def _shift(
    column: str, kind: ShiftKind, old: float | None, new: float | None, broken: bool, text: str
) -> Shift:
    return Shift(column=column, kind=kind, training=old, now=new, broken=bool(broken), finding=text)
