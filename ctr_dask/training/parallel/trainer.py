"""The parallel trainer: shards that merge in rounds, and L-BFGS to refine linear models."""

import time
from dataclasses import replace
from typing import cast

from ctr_dask.scoring.scorers import MatrixScorer
from ctr_dask.training.epochs import Trainer, Training
from ctr_dask.training.family import Candidate, Streaming, Trial
from ctr_dask.training.learner import Learner
from ctr_dask.training.parallel.lbfgs import minimise
from ctr_dask.training.parallel.merging import LinearMerger
from ctr_dask.training.parallel.shards import Shards


class ShardedTrainer(Trainer):
    """A trainer whose every step is a round of `train.shards` shards."""

    def most_epochs(self, candidate: Candidate[Streaming]) -> int:
        if isinstance(candidate.family.merger, LinearMerger):
            return self.problem.settings.train.epochs or 1
        return super().most_epochs(candidate)

    def feed(self, candidate: Candidate[Streaming]) -> Shards:
        key = "shards", id(feed := super().feed(candidate))
        count = self.problem.settings.train.shards or 1
        return cast(Shards, self._feeds.setdefault(key, Shards.dealt(feed, count)))

    def learner(self, candidate: Candidate[Streaming]) -> Learner:
        learner = super().learner(candidate)
        learner.merger = candidate.family.merger
        learner.allocate(self.statistics.featurizer.n_columns)  # All shards start alike.
        return learner

    def train(self, trainings: list[Training]) -> None:
        problem, saved_at = self.problem, time.monotonic()
        super().train(trainings)
        for training in trainings:
            candidate, merger = training.candidate, training.candidate.family.merger
            if not isinstance(merger, LinearMerger) or training.passes or training.dropped:
                continue
            if time.monotonic() - saved_at >= problem.settings.train.checkpoint_seconds:
                problem.checkpoint.save([each.saved() for each in trainings])
                saved_at = time.monotonic()
            recipe, learners = self.feed(candidate).recipe, (self.learner(candidate), training.best)
            origin, start = (cast(MatrixScorer, self.scorer(candidate, x)) for x in learners)
            training.best, validation, training.passes = minimise(
                problem, self.statistics, recipe, merger, training.best, origin, start
            )
            training.validation, training.scores = None, validation.scores()

    def trial(self, training: Training) -> Trial:
        trial = super().trial(training)
        rounds = {
            "shards": self.feed(training.candidate).count,
            "rounds": training.learner.step,
            "passes": len(training.epochs) + training.passes,
        }
        return replace(trial, training=trial.training | rounds)
