"""Calibration that carries its evidence from one day's log to the next, as a Kalman filter does.

An updated model first takes over the earlier one's slope, and its level on some reference rows.
Each then moves only as far as the new rows outweigh what was known. docs/method.md has the reasons.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.metrics.calibration import PRIOR, MarginHistogram
from ctr_dask.scoring.judge import Judge
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer

# A log of many more rows than this counts as a whole step in time, and a smaller one as a part.
STEP_ROWS = 25_000
# The deviations by which the slope and the level drift in a step. Now and then the level jumps.
SLOPE_DRIFT, LEVEL_DRIFT = 0.05, 0.04
JUMP, JUMP_CHANCE = 0.3, 0.1
REFERENCE_ROWS, REFERENCE_BYTES = 8192, 1 << 20


class Calibrated(NamedTuple):
    scorer: Scorer
    link: Link

    def log_odds(self, rows: Rows) -> np.ndarray:
        return self.link.line(self.scorer.margins(rows, np.arange(len(rows)))[:, 0])


@dataclass(frozen=True)
class Evidence:
    """How well a model's calibration is known.

    Attributes
    ----------
    reference
        Encoded rows that it has learned, mostly recent ones.
    """

    slope_variance: float
    level_variance: float
    reference: Rows

    @classmethod
    def of(
        cls, sample: Rows, model: Calibrated, judge: Judge, slope_rows: float, level_rows: float
    ) -> Self:
        """For a slope and a level fitted on so many rows like those of the shuffled `sample`."""
        reference = _reference(sample, judge)
        z, weights = model.log_odds(reference), _weights(reference, judge)
        information = weights * expit(z) * expit(-z) + 1e-12
        # As in a histogram, evidence is counted in rows, and clicks decide what a row is worth.
        a_row = np.mean(information) / np.average(weights + 1e-12, weights=expit(z))
        spread = np.average((z - np.average(z, weights=information)) ** 2, weights=information)
        precisions = PRIOR + a_row * np.array([slope_rows * spread, level_rows])
        return cls(*_rounded(*1 / precisions), reference)

    def after(
        self,
        sample: Rows,
        earlier: Calibrated,
        scorer: Scorer,
        judged: Calibrated,
        margins: MarginHistogram,
        n_rows: int,
        judge: Judge,
    ) -> tuple[Link, Self]:
        """The link and the evidence of `scorer`, which has learned on from `earlier`.

        Parameters
        ----------
        judged, margins
            A model, and its log odds on `n_rows` new rows that it had not learned.
        sample
            Some of those rows, shuffled.
        """
        step = n_rows / (n_rows + STEP_ROWS)
        known = self.slope_variance + step * SLOPE_DRIFT**2
        fitted = margins.posterior((1.0, 0.0), (known, 1.0))
        link = judged.link.then(max(fitted.line[0], 0.1), 0.0)
        link = link.then(
            1.0, shift_between(Calibrated(scorer, link), earlier, self.reference, judge)
        )
        # On the new rows, learning has already moved the level by this much.
        moved = shift_between(judged, Calibrated(scorer, link), sample, judge)
        shift, variance = _level(margins, moved, self.level_variance + step * LEVEL_DRIFT**2, step)
        fresh = _reference(sample, judge)
        most = max(len(fresh), len(self.reference))
        taken = min(round(most * step * 2 / 3), len(fresh))
        parts = fresh.take(np.arange(taken)), self.reference
        reference = Rows.join(parts).take(np.arange(min(most, taken + len(self.reference))))
        evidence = type(self)(*_rounded(fitted.variances[0], variance), reference)
        link = link.then(1.0, shift - moved)
        return Link(link.task, *_rounded(link.slope, link.shift)), evidence

    def saved(self) -> dict[str, Any]:
        return vars(self) | {"reference": [self.reference.words(), self.reference.bag]}

    @classmethod
    def restore(cls, saved: dict[str, Any], encoding: Encoding) -> Self:
        words, bag = saved["reference"]
        rows = Rows(words.view(encoding.dtype).reshape(-1), np.arange(len(words)), bag)
        return cls(saved["slope_variance"], saved["level_variance"], rows)


def shift_between(model: Calibrated, target: Calibrated, rows: Rows, judge: Judge) -> float:
    """What to add to a model's log odds, for it to expect as many clicks in `rows` as `target`."""
    weights = _weights(rows, judge)
    return _shift_to((weights * expit(target.log_odds(rows))).sum(), model.log_odds(rows), weights)


def at_rate(rows: Rows, model: Calibrated, rate: float, judge: Judge) -> Link:
    """The model's link, shifted so that it expects this click `rate` in `rows`."""
    weights = _weights(rows, judge)
    link = model.link.then(1.0, _shift_to(rate * weights.sum(), model.log_odds(rows), weights))
    return Link(link.task, *_rounded(link.slope, link.shift))


def _shift_to(wanted: float, z: np.ndarray, weights: np.ndarray) -> float:
    shift = 0.0
    for _ in range(100):
        p = expit(z + shift)
        step = (wanted - (weights * p).sum()) / ((weights * p * (1 - p)).sum() + 1e-300)
        shift += float(np.clip(step, -1, 1))
        if abs(step) < 1e-9:
            break
    return shift


def _level(margins: MarginHistogram, mean: float, known: float, step: float) -> tuple[float, float]:
    """The mean and variance of the shift, averaged over there having been a jump or none."""
    fits = [margins.posterior((1.0, mean), (0.0, each)) for each in (known, known + JUMP**2)]
    chance = JUMP_CHANCE * step
    jumped = expit(fits[1].log_evidence - fits[0].log_evidence + np.log(chance / (1 - chance)))
    shifts, odds = np.array([fit.line[1] for fit in fits]), np.array([1 - jumped, jumped])
    shift = float(odds @ shifts)
    return shift, float(odds @ ([fit.variances[1] for fit in fits] + (shifts - shift) ** 2))


def _reference(sample: Rows, judge: Judge) -> Rows:
    """The sample's first rows, without the fields that only this job's settings ask for."""
    dtype = Encoding(judge.schema).dtype
    size = dtype.itemsize + 4 * len(sample.bag) // max(len(sample), 1)
    rows = sample.take(np.arange(min(len(sample), REFERENCE_ROWS, REFERENCE_BYTES // size + 1)))
    records = np.zeros(len(rows), dtype)
    for name in set(dtype.names or ()) - {"bag_start"}:
        records[name] = rows[name]
    return Rows(records, np.arange(len(rows)), rows.bag)


def _weights(rows: Rows, judge: Judge) -> np.ndarray:
    return judge.facts(rows, slice(None)).get("weight", np.ones(len(rows)))


def _rounded(first: float, second: float) -> tuple[float, float]:
    """The last bits of a sum depend on which worker held which rows."""
    return float(np.float32(first)), float(np.float32(second))
