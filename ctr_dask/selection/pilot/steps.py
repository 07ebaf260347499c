"""Choosing a learning rate: by doubling or halving it, for as long as that helps."""

from collections.abc import Callable
from typing import NamedTuple

from ctr_dask.selection.pilot.rehearsal import Difference, Outcome

MOST_DOUBLINGS = 6
# As shares of the log loss: what each doubling must gain, and what all of them must together.
LEAST_PROGRESS, LEAST_GAIN = 5e-4, 1e-3
ERRORS = 2.0  # Standard errors of that gain.
# A fold is smaller than the log, and fewer rows favour shorter steps, by about this much.
SHORT_STEP_BIAS = 3e-3


class Step(NamedTuple):
    """A learning `rate`, how it does, and its `gain` `against` the one that was tried first."""

    rate: float
    outcome: Outcome
    gain: Difference | None = None
    against: float = 0.0


def climb(rehearse: Callable[[float], Outcome], start: Step) -> Step:
    """The best rate if it is clearly better than `start`, and otherwise `start`."""
    for times, least in (2.0, LEAST_GAIN), (0.5, LEAST_GAIN + SHORT_STEP_BIAS):
        rate, best = start.rate, start.outcome
        for _ in range(MOST_DOUBLINGS):
            outcome = rehearse(rate * times)
            # Halving goes on through rates that diverge.
            if not (
                outcome.gain_over(best).clear(0, LEAST_PROGRESS) or (best.diverged and times < 1)
            ):
                break
            rate, best = rate * times, outcome
        if rate != start.rate:
            gain = best.gain_over(start.outcome)
            return Step(rate, best, gain, start.rate) if gain.clear(ERRORS, least) else start
    return start
