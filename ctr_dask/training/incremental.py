"""The default trainer: epochs of `Incremental`, until the validation rows stop improving."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctr_dask.models.registry import Candidate
from ctr_dask.training.chain import Feed, advance
from ctr_dask.training.judging import search_table, validate
from ctr_dask.training.learner import Learner
from ctr_dask.training.prepare import Prepared, prepare
from ctr_dask.training.problem import Fitted, Problem
from ctr_dask.training.recipe import make_learner, make_recipe, scaling_of, state_of

# By default, as many epochs as fit in this many rows: on a large log a second gains little.
ROWS_FOR_EPOCHS, MOST_EPOCHS = 2_000_000, 4


@dataclass
class Trial:
    """A candidate's training so far. `best` is the learner as it was after its best epoch."""

    candidate: Candidate
    learner: Learner
    best: Learner
    best_order: list[float] = field(default_factory=list)
    best_epoch: int = 0
    epochs: list[dict[str, Any]] = field(default_factory=list)
    idle: int = 0

    def saved(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "candidate"}
        return {**plain, "learner": self.learner.saved(), "best": self.best.saved()}


def fit(problem: Problem, candidates: list[Candidate]) -> Fitted:
    saved = problem.checkpoint.load()
    prepared = prepare(problem)
    recipe = make_recipe(scaling_of(candidates[0], prepared), prepared, problem.n_classes)
    feed = Feed.of(problem.train, recipe, prepared)
    trials = []
    for number, candidate in enumerate(candidates):
        learner = make_learner(candidate, problem, prepared, recipe)
        trials.append(Trial(candidate, learner, learner))
        if saved:
            best = make_learner(candidate, problem, prepared, recipe)
            learners = {"learner": learner, "best": best}
            restored = {name: learners[name].restore(saved[number][name]) for name in learners}
            trials[-1] = Trial(candidate, **{**saved[number], **restored})
    if saved:
        problem.session.say(f"Resuming after {trials[0].learner.rows_seen:,} rows.")
    _run_epochs(problem, prepared, feed, trials)

    ranked = sorted(trials, key=lambda trial: trial.best_order)
    winner = ranked[0]
    record = {
        "training": {"rows_seen": winner.best.rows_seen, "epochs": winner.best_epoch},
        "epochs": [epoch for epoch in winner.epochs if len(epoch) > 1],
        "learning_curve": winner.best.curve(),
    }
    if len(ranked) > 1:
        record["search"] = search_table(
            [(t.candidate, t.epochs[t.best_epoch - 1], t.learner.rows_seen) for t in ranked]
        )
    state = state_of(winner.best, prepared, recipe) if winner.candidate.estimator is None else None
    prior = problem.prior(prepared.label_weights)
    return Fitted(winner.candidate, recipe.scorer(winner.best.estimator), prior, record, state)


def _run_epochs(problem: Problem, prepared: Prepared, feed: Feed, trials: list[Trial]) -> None:
    settings = problem.settings.train
    most = settings.epochs or int(np.clip(ROWS_FOR_EPOCHS // prepared.rows, 1, MOST_EPOCHS))
    if problem.validation is None:
        most = settings.epochs or 1
    # With one epoch of one candidate there is nothing to choose.
    choosing = problem.validation is not None and most * len(trials) > 1

    def checkpoint(learners: list[Learner]) -> None:
        for trial, learner in zip(active, learners, strict=True):
            trial.learner = learner
        problem.checkpoint.save([trial.saved() for trial in trials])

    while active := [t for t in trials if len(t.epochs) < most and t.idle < settings.patience]:
        epoch = len(active[0].epochs) + 1
        learners = [trial.learner for trial in active]
        stop = epoch * feed.n_blocks
        learners = advance(learners, feed, stop, settings.checkpoint_seconds, checkpoint)
        verdicts: list[Any] = [None] * len(active)
        if choosing:
            scorers = [feed.recipe.scorer(learner.estimator) for learner in learners]
            verdicts = validate(problem, scorers, problem.prior(prepared.label_weights))
        for trial, learner, verdict in zip(active, learners, verdicts, strict=True):
            _note_epoch(trial, learner, verdict, settings.tolerance)
        if choosing and epoch < most and feed.n_rows * len(active) > ROWS_FOR_EPOCHS:
            checkpoint(learners)


def _note_epoch(trial: Trial, learner: Learner, verdict: Any, tolerance: float) -> None:
    trial.learner = learner
    trial.epochs.append({"epoch": len(trial.epochs) + 1, **(verdict.scores() if verdict else {})})
    order = list(verdict.order) if verdict else []
    helped = not trial.best_order or order[0] < trial.best_order[0] * (1 - tolerance)
    trial.idle = 0 if helped else trial.idle + 1
    if helped or order < trial.best_order:
        trial.best, trial.best_order, trial.best_epoch = learner, order, len(trial.epochs)
