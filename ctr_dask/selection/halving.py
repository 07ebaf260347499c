"""Dropping hopeless candidates during their first epoch: successive halving."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ctr_dask.selection.ranking import cost
from ctr_dask.training.epochs import Trainer, Training
from ctr_dask.training.problem import Problem

# Shares of the first epoch at which to look. The first look only gives each candidate's pace.
RUNGS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
FEWEST_ROWS = 100_000  # Before this many, a model's standing says little about its end.
GLANCE = 1 / 16  # Of the validation rows that a full look would use.
NOISE = 1.5e-3  # A gap below this share of the leader's score may be the luck of those rows.


def hopeless(before: Sequence[float], now: Sequence[float], laps_left: float) -> list[int]:
    """Which of one model's candidates to drop, given their costs now and one lap ago.

    Each lap doubles the rows learned. At most the worse half go, and none that would reach the
    leader by gaining on it in every lap left as it did in the last. Gains shrink from lap to
    lap, so this errs towards slow starters, such as those with a low learning rate.

    Examples
    --------
    The third is last but closing fast, and the fourth is not:

    >>> hopeless([0.52, 0.53, 0.60, 0.54], [0.50, 0.51, 0.53, 0.52], laps_left=2)
    [3]
    """
    leader, *_ = ranked = sorted(range(len(now)), key=now.__getitem__)

    def final_gap(at: int) -> float:
        gap = now[at] - now[leader]
        return gap - laps_left * max(0, before[at] - before[leader] - gap)

    behind = ranked[math.ceil(len(ranked) / 2) :]
    return [at for at in behind if final_gap(at) > NOISE * abs(now[leader])]


class Halving(Trainer):
    """Models learn at different paces, so candidates race only those of their own family."""

    def __init__(self, problem: Problem, score: str) -> None:
        super().__init__(problem)
        self.score = score

    def train(self, trainings: list[Training]) -> None:
        feed, validation = self.feed(trainings[0].candidate), self.problem.validation
        steps = {round(share * feed.n_blocks) for share in RUNGS}
        rungs = sorted(s for s in steps if s * feed.n_rows >= FEWEST_ROWS * feed.n_blocks)
        if validation is not None and len(rungs) > 1:
            glance = replace(self.problem, validation=replace(validation, glance=GLANCE))
            self._race(
                trainings, rungs, self.most_epochs(trainings[0].candidate) * feed.n_blocks, glance
            )
        super().train(trainings)

    def _race(self, trainings: list[Training], rungs: list[int], end: int, glance: Problem) -> None:
        before: dict[Training, float] = {}
        for last, rung in zip([0, *rungs], rungs, strict=False):
            self.advance([each for each in trainings if not each.dropped], rung)
            live = [each for each in trainings if not each.dropped]
            families = dict.fromkeys(each.candidate.family for each in live)
            groups = [[t for t in live if t.candidate.family is family] for family in families]
            groups = [group for group in groups if len(group) > 1]
            racing = [each for group in groups for each in group]
            scored = zip(racing, self.validate(glance, racing), strict=True)
            scores = {each: validation.scores() for each, validation in scored}
            now = {each: cost(scores[each], self.score) for each in racing}
            for group in groups if last else ():
                laps = math.log(end / rung, rung / last)
                for at in hopeless([before[t] for t in group], [now[t] for t in group], laps):
                    group[at].dropped, group[at].scores = True, scores[group[at]]
            before = now
