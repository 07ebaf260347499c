"""Training many candidates side by side, and dropping the hopeless ones: successive halving."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ctr_dask.dataset.dataset import Subset
from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.selection.ranking import cost
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.training.epochs import Trainer, Trial
from ctr_dask.training.judging import search_table, validate
from ctr_dask.training.problem import Fitted, Problem

Row = dict[str, Any]

# Shares of the first epoch at which to look. The first look only gives each candidate's pace.
RUNGS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
FEWEST_ROWS = 100_000  # Before this many, a model's standing says little about its end.
GLANCE = 1 / 16  # Of the validation rows that a full look would use.
NOISE = 1.5e-3  # A gap below this share of the leader's score may be the luck of those rows.
COPIES = 3  # The learner, its copy in training, and its scorer or its best epoch.


class Entry(NamedTuple):
    """A candidate's row of the table, and its model if that is still at hand."""

    candidate: Candidate
    row: Row
    fitted: Fitted | None = None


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


class Race(Trainer):
    """A trainer for candidates of several models, which goes on when one of them diverges."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(replace(problem, checkpoint=Checkpoint()))

    def entries(self, candidates: list[Candidate], halve_by: str | None) -> Iterator[Entry]:
        """Each candidate's row of the table, and its model unless it was dropped."""
        for trials in self._waves(candidates):
            if halve_by:
                yield from self._halve(trials, halve_by)
            self.run_epochs(trials, ranking=True)
            while trials:
                trial = trials.pop(0)
                if trial.dropped:
                    yield _dropped(trial, {"diverged": True})
                else:
                    yield Entry(trial.candidate, row_of(*trial.standing()), self.fitted(trial))

    def advance(
        self, trials: list[Trial], stop: int, on_snapshot: Callable[[], None] = lambda: None
    ) -> None:
        def tidy() -> None:
            on_snapshot()
            # Waiting on Dask leaves reference cycles, and they hold earlier copies of the models.
            gc.collect()

        for sharing in _groups(trials, lambda trial: id(self.feed(trial.candidate))):
            self._advance_sharing(sharing, stop, tidy)
        gc.collect()

    def _advance_sharing(
        self, trials: list[Trial], stop: int, on_snapshot: Callable[[], None]
    ) -> None:
        try:
            super().advance(trials, stop, on_snapshot)
        except InputError as error:
            if "diverged" not in str(error):
                raise
            if len(trials) == 1:
                trials[0].dropped = True
                return
            # The error does not say whose it is, but the trials are still at their last snapshot.
            for half in (trials[: len(trials) // 2], trials[len(trials) // 2 :]):
                self._advance_sharing(half, stop, on_snapshot)

    def _waves(self, candidates: list[Candidate]) -> Iterator[list[Trial]]:
        """As many trials at a time as fit in `tune.memory`, and at least one."""
        wave: list[Trial] = []
        held = 0
        for trial in map(self.start, candidates):
            size = COPIES * self._model_bytes(trial)
            if wave and held + size > self.problem.settings.tune.memory:
                yield wave
                wave, held = [], 0
            wave.append(trial)
            held += size
        yield wave

    def _model_bytes(self, trial: Trial) -> int:
        """An estimate, since models allocate only at their first block."""
        outputs = self.problem.n_classes if self.problem.link.task == "multiclass" else 1
        floats = 2 * outputs * self.prepared.featurizer.n_columns  # Weights and accumulators.
        if trial.candidate.name in ("fm", "ffm"):
            model = trial.learner.estimator
            vectors = model.n_fields if trial.candidate.name == "ffm" else 1
            floats += len(model.factor_columns) * vectors * (model.factors + 1)
        return 4 * floats

    def _halve(self, trials: list[Trial], score: str) -> Iterator[Entry]:
        """Train through the rungs, taking the hopeless out of `trials`.

        Models learn at different paces, so candidates race only those of their own model.
        """
        feed, validation = self.feed(trials[0].candidate), self.problem.validation
        steps = {round(share * feed.n_blocks) for share in RUNGS}
        rungs = sorted(s for s in steps if s * feed.n_rows >= FEWEST_ROWS * feed.n_blocks)
        if validation is None or len(rungs) < 2:
            return
        glance = replace(self.problem, validation=_Glance(validation.stored, validation.selection))
        before: dict[Trial, float] = {}
        for last, rung in zip([0, *rungs], rungs, strict=False):
            self.advance([trial for trial in trials if not trial.dropped], rung)
            live = [trial for trial in trials if not trial.dropped]
            models = [g for g in _groups(live, lambda trial: trial.candidate.name) if len(g) > 1]
            if not (racing := [trial for model in models for trial in model]):
                return
            verdicts = validate(glance, [self.scorer(trial) for trial in racing], self.prior)
            scores = {t: verdict.scores() for t, verdict in zip(racing, verdicts, strict=True)}
            now = {trial: cost(scores[trial], score) for trial in racing}
            for model in models if last else ():
                laps = math.log(self.most_epochs * feed.n_blocks / rung, rung / last)
                for at in hopeless([before[t] for t in model], [now[t] for t in model], laps):
                    trials.remove(model[at])
                    yield _dropped(model[at], scores[model[at]])
            before = now


def row_of(candidate: Candidate, scores: Row, rows_seen: int) -> Row:
    """A candidate's row of the table, not yet ranked."""
    return search_table([(candidate, scores, rows_seen)])["candidates"][0]


class _Glance(Subset):
    """The same rows, of which a scan looks at fewer."""

    def scan(
        self, stage: str, func: Callable[..., Any], *args: Any, share: float = 1, cost: int = 1
    ) -> Any:
        return super().scan(stage, func, *args, share=share * GLANCE, cost=cost)


def _dropped(trial: Trial, scores: Row) -> Entry:
    row = row_of(trial.candidate, scores, trial.learner.rows_seen)
    return Entry(trial.candidate, row | {"dropped": True})


def _groups(trials: list[Trial], key: Callable[[Trial], Any]) -> list[list[Trial]]:
    return [[t for t in trials if key(t) == each] for each in dict.fromkeys(map(key, trials))]
