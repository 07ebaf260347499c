"""The default trainer: epochs of `Incremental`, until the validation rows stop improving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctr_dask.families.registry import Candidate
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.training.chain import Feed, advance, stretch
from ctr_dask.training.judging import Verdict, search_table, validate
from ctr_dask.training.learner import Learner
from ctr_dask.training.prepare import prepare
from ctr_dask.training.problem import Fitted, Problem
from ctr_dask.training.recipe import make_learner, make_recipe, scaling_of, state_of

# By default, as many epochs as fit in this many rows: on a large log a second gains little.
ROWS_FOR_EPOCHS, MOST_EPOCHS = 2_000_000, 4


@dataclass(eq=False)
class Trial:
    """A candidate's training so far.

    Attributes
    ----------
    best
        The learner as it was after its best epoch.
    idle
        The epochs in a row that have not helped.
    dropped
        Whether a search has given it up.
    """

    candidate: Candidate
    learner: Learner
    best: Learner
    best_order: list[float] = field(default_factory=list)
    best_epoch: int = 0
    epochs: list[dict[str, Any]] = field(default_factory=list)
    idle: int = 0
    dropped: bool = False

    def saved(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "candidate"}
        return {**plain, "learner": self.learner.saved(), "best": self.best.saved()}

    def standing(self) -> tuple[Candidate, dict[str, Any], int]:
        """Its line of a `search_table`."""
        return self.candidate, self.epochs[self.best_epoch - 1], self.learner.rows_seen

    def end_epoch(self, verdict: Verdict | None, tolerance: float) -> None:
        self.epochs.append({"epoch": len(self.epochs) + 1, **(verdict.scores() if verdict else {})})
        order = list(verdict.order) if verdict else []
        helped = not self.best_order or order[0] < self.best_order[0] * (1 - tolerance)
        self.idle = 0 if helped else self.idle + 1
        if helped or order < self.best_order:
            self.best, self.best_order, self.best_epoch = self.learner, order, len(self.epochs)


class Trainer:
    """Takes trials through a problem's rows. Statistics are computed once, and blocks shared."""

    stretch: Callable[..., list[Learner]] = staticmethod(stretch)

    def __init__(self, problem: Problem) -> None:
        self.problem, self.prepared = problem, prepare(problem)
        self.prior = problem.prior(self.prepared.label_weights)
        usual = int(np.clip(ROWS_FOR_EPOCHS // self.prepared.rows, 1, MOST_EPOCHS))
        self.most_epochs = problem.settings.train.epochs or (usual if problem.validation else 1)
        self._feeds: dict[str, Feed] = {}

    def feed(self, candidate: Candidate) -> Feed:
        """The candidate's blocks. All feeds of a trainer have the same rows in the same order."""
        scaling = scaling_of(candidate, self.prepared)
        if scaling not in self._feeds:
            recipe = make_recipe(scaling, self.prepared, self.problem.n_classes)
            self._feeds[scaling] = Feed.of(self.problem.train, recipe, self.prepared)
        return self._feeds[scaling]

    def start(self, candidate: Candidate, saved: dict[str, Any] | None = None) -> Trial:
        """A new trial, or the one that was `saved`."""
        args = self._settled(candidate), self.problem, self.prepared, self.feed(candidate).recipe
        if saved is None:
            learner = make_learner(*args)
            return Trial(candidate, learner, learner)
        restored = {name: make_learner(*args).restore(saved[name]) for name in ("learner", "best")}
        return Trial(candidate, **{**saved, **restored})

    def resume(self, candidates: list[Candidate], saved: Any) -> list[Any]:
        """A trial for each candidate, from a checkpoint's progress if there is any."""
        trials = [
            self.start(each, saved[n] if saved else None) for n, each in enumerate(candidates)
        ]
        if saved:
            self.problem.session.say(f"Resuming after {trials[0].learner.rows_seen:,} rows.")
        return trials

    def advance(
        self, trials: list[Trial], stop: int, on_snapshot: Callable[[], None] = lambda: None
    ) -> None:
        """Train trials that have one feed, and are at one step, up to block number `stop`."""

        def adopt(learners: list[Learner]) -> None:
            for trial, learner in zip(trials, learners, strict=True):
                trial.learner = learner

        def snapshot(learners: list[Learner]) -> None:
            adopt(learners)
            on_snapshot()

        feed, learners = self.feed(trials[0].candidate), [trial.learner for trial in trials]
        seconds = self.problem.settings.train.checkpoint_seconds
        adopt(advance(learners, feed, stop, seconds, snapshot, self.stretch))

    def scorer(self, trial: Trial) -> Scorer:
        """The trial's model as it is now."""
        return self.feed(trial.candidate).recipe.scorer(trial.learner.estimator)

    def run_epochs(self, trials: list[Trial], ranking: bool) -> None:
        """Train each trial until it stops improving. With `ranking`, score even a lone epoch."""
        problem, settings, most = self.problem, self.problem.settings.train, self.most_epochs
        choosing = problem.validation is not None and (ranking or most > 1)

        def checkpoint() -> None:
            problem.checkpoint.save([trial.saved() for trial in trials])

        def going_on() -> list[Trial]:
            live = (trial for trial in trials if not trial.dropped)
            return [t for t in live if len(t.epochs) < most and t.idle < settings.patience]

        while active := going_on():
            epoch, feed = len(active[0].epochs) + 1, self.feed(active[0].candidate)
            self.advance(active, epoch * feed.n_blocks, checkpoint)
            active = going_on()
            verdicts: list[Any] = [None] * len(active)
            if choosing and active:
                verdicts = validate(problem, [self.scorer(t) for t in active], self.prior)
            for trial, verdict in zip(active, verdicts, strict=True):
                trial.end_epoch(verdict, settings.tolerance)
            if choosing and epoch < most and feed.n_rows * len(active) > ROWS_FOR_EPOCHS:
                checkpoint()

    def fitted(self, trial: Trial) -> Fitted:
        """The trial's model after its best epoch."""
        candidate, best, recipe = trial.candidate, trial.best, self.feed(trial.candidate).recipe
        record = {
            "training": {"rows_seen": best.rows_seen, "epochs": trial.best_epoch},
            "epochs": [epoch for epoch in trial.epochs if len(epoch) > 1],
            "learning_curve": best.curve(),
        }
        continues = candidate.estimator is None and not candidate.numbers_only
        state = state_of(best, self.prepared, recipe) if continues else None
        scorer = recipe.scorer(best.estimator)
        return Fitted(self._settled(candidate), scorer, self.prior, record, state)

    def best(self, trials: Sequence[Trial]) -> Fitted:
        """The best trial's model, with the table of all if there are several."""
        ranked = sorted(trials, key=lambda trial: trial.best_order)
        fitted = self.fitted(ranked[0])
        if len(ranked) > 1:
            fitted.record["search"] = search_table([trial.standing() for trial in ranked])
        return fitted

    def _settled(self, candidate: Candidate) -> Candidate:
        """The candidate with rates to suit the log's size. A continued model keeps its own."""
        small = self.prepared.rows * MOST_EPOCHS <= ROWS_FOR_EPOCHS
        return candidate.gentler() if small and self.problem.start is None else candidate


def fit(problem: Problem, candidates: list[Candidate]) -> Fitted:
    saved = problem.checkpoint.load()
    trainer = Trainer(problem)
    trials = trainer.resume(candidates, saved)
    trainer.run_epochs(trials, ranking=len(trials) > 1)
    return trainer.best(trials)
