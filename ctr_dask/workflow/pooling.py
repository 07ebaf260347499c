"""Taking a first model's level from all rows of its log, where few clicks are held out.

Hashed validation rows have the click rate of the whole log, but for chance. So the model is made
to expect that rate on them: it has not learned them, and the rate rests on every click.
"""

from ctr_dask.scoring.link import Link
from ctr_dask.scoring.recalibration import Calibrated, at_rate
from ctr_dask.training.family import Trial
from ctr_dask.training.problem import Problem
from ctr_dask.training.validation import judge_for

ENOUGH_CLICKS = 1000  # They fix the level to 3% by themselves.


def pooled_link(problem: Problem, trial: Trial) -> Link | None:
    """None if the validation rows are enough, or are no even sample of the log."""
    settings, validation = problem.settings, problem.validation
    hashed = settings.split.by == "row" and not settings.split.keys
    if not (validation and hashed and validation.source is problem.train.source):
        return None
    calibrating = settings.train.calibrate and problem.link.task == "binary"
    if not calibrating or validation.expected_rows * trial.prior[1] > ENOUGH_CLICKS:
        return None
    found = trial.validated(problem)
    if not found.metrics["rows"]:
        return None
    held_out = validation.share / (validation.share + problem.train.downsampled(1).share)
    rate = held_out * (found.metrics["click_rate"] or 0.0) + (1 - held_out) * trial.prior[1]
    args = Calibrated(trial.model, found.link), rate, judge_for(problem, trial.prior)
    return validation.on_sample("validate", at_rate, *args)
