"""The parallel trainer: shards that merge in rounds, and L-BFGS to finish linear models."""

import time
from dataclasses import dataclass, field
from typing import Any

from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.training.epochs import Trainer, Trial
from ctr_dask.training.parallel import shards
from ctr_dask.training.parallel.lbfgs import finish
from ctr_dask.training.parallel.merging import allocate
from ctr_dask.training.problem import Fitted, Problem

LINEAR, FACTORIZED = ("sgd", "adagrad", "ftrl"), ("fm", "ffm")
# Merging relies on a step of known length, and the finish on the log loss.
SGD_NEEDS = {"loss": "log_loss", "learning_rate": "constant", "average": False}
SGD_NEEDS |= {"fit_intercept": True, "class_weight": None}


@dataclass(eq=False)
class ShardedTrial(Trial):
    """Once a linear model is finished, `scores` and `passes` are those of the finish."""

    scores: dict[str, Any] = field(default_factory=dict)
    passes: int = 0

    def standing(self) -> tuple[Candidate, dict[str, Any], int]:
        candidate, scores, rows_seen = super().standing()
        return candidate, scores | self.scores, rows_seen


class ShardedTrainer(Trainer):
    """A trainer whose every step is a round of `n_shards` shards."""

    stretch = staticmethod(shards.stretch)

    def __init__(self, problem: Problem, n_shards: int) -> None:
        super().__init__(problem)
        self.n_shards = n_shards

    def feed(self, candidate: Candidate) -> shards.Shards:
        return shards.Shards.dealt(super().feed(candidate), self.n_shards)

    def start(self, candidate: Candidate, saved: dict[str, Any] | None = None) -> ShardedTrial:
        saved = dict(saved or {})
        finished = saved.pop("scores", {}), saved.pop("passes", 0)
        trial = super().start(candidate, saved or None)
        allocate(trial.learner, self.prepared.featurizer.n_columns)
        return ShardedTrial(**vars(trial), scores=finished[0], passes=finished[1])

    def finish(self, trial: ShardedTrial) -> None:
        """Replace the trial's best linear model by a better one."""
        recipe = self.feed(trial.candidate).recipe
        origin = recipe.scorer(self.start(trial.candidate).learner.estimator)
        done = finish(self.problem, self.prepared, recipe, trial.best, origin)
        trial.best, trial.best_order = done.learner, list(done.verdict.order)
        trial.scores, trial.passes = done.verdict.scores(), done.passes


def fit(problem: Problem, candidates: list[Candidate]) -> Fitted:
    for candidate in candidates:
        _check(candidate, problem)
    settings, saved_at = problem.settings.train, time.monotonic()
    n_shards = settings.shards or 1
    saved = problem.checkpoint.load()
    trainer = ShardedTrainer(problem, n_shards)
    trials = trainer.resume(candidates, saved)
    if linear := candidates[0].name in LINEAR:
        trainer.most_epochs = settings.epochs or 1
    trainer.run_epochs(list(trials), ranking=len(trials) > 1 and not linear)
    for trial in trials:
        if linear and not trial.passes:
            if time.monotonic() - saved_at >= settings.checkpoint_seconds:
                problem.checkpoint.save([each.saved() for each in trials])
                saved_at = time.monotonic()
            trainer.finish(trial)

    winner, fitted = min(trials, key=lambda trial: trial.best_order), trainer.best(trials)
    fitted.record["training"] |= {
        "shards": n_shards,
        "rounds": winner.learner.step,
        "passes": len(winner.epochs) + winner.passes,
    }
    return fitted


def _check(candidate: Candidate, problem: Problem) -> None:
    reason = None
    if candidate.estimator is not None or candidate.name not in LINEAR + FACTORIZED:
        reason = f"merges only {', '.join(LINEAR + FACTORIZED)}, not {candidate.name}"
    elif candidate.name == "sgd":
        given = candidate.build(1, problem.settings.features.recipe == "course").get_params()
        for name, needed in SGD_NEEDS.items():
            if given[name] != needed:
                reason = f"needs model.{name} to be {needed!r}, not {given[name]!r}"
    if reason:
        raise InputError(f"--strategy parallel {reason}. Use --strategy sequential.")
