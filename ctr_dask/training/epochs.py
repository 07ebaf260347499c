"""The one epoch loop: blocks through `Incremental`, until the validation rows stop improving."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ctr_dask.errors import DivergedError
from ctr_dask.features.calendar import calendar_gaps
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.training.chain import Feed, advance
from ctr_dask.training.family import Candidate, Streaming, Trial, unscaled
from ctr_dask.training.learner import Learner, learned_arrays
from ctr_dask.training.problem import Problem, State
from ctr_dask.training.recipe import Recipe
from ctr_dask.training.statistics import TrainingStatistics, compute_statistics
from ctr_dask.training.validation import Validation, validate
from ctr_dask.training.weights import ColumnWeights

# By default, as many epochs as fit in this many rows: on a large log a second gains little.
ROWS_FOR_EPOCHS, MOST_EPOCHS = 2_000_000, 12
USUAL_EPOCHS = 4  # The most for a continued model, which would go on to forget its earlier logs.
MOST_GARBAGE = 32 << 20  # Bytes of models. A collection takes a tenth of a second or more.
UPDATE_ROWS = 100_000  # As `ROWS_FOR_EPOCHS`, for an update that has no validation rows.
SAVED = ("best_order", "best_epoch", "epochs", "idle", "dropped", "diverged", "scores", "passes")


def default_epochs(n_rows: float, most: int = MOST_EPOCHS) -> int:
    """The most epochs for so many training rows, given validation rows to stop by."""
    return int(np.clip(ROWS_FOR_EPOCHS // max(n_rows, 1), 1, most))


def is_small(n_rows: float) -> bool:
    return default_epochs(n_rows) >= USUAL_EPOCHS


@dataclass(eq=False)
class Training:
    """How far a candidate has come.

    Attributes
    ----------
    best, validation
        The learner as it was after its best epoch, and how that did, if this process saw it.
    idle
        The epochs in a row that have not helped.
    dropped
        Whether it has been given up: by a search, or because it `diverged` for this reason.
    scores, passes
        The figures and the passes over the rows of whatever followed the epochs.
    """

    candidate: Candidate[Streaming]
    learner: Learner
    best: Learner
    validation: Validation | None = None
    best_order: list[float] = field(default_factory=list)
    best_epoch: int = 0
    epochs: list[dict[str, Any]] = field(default_factory=list)
    idle: int = 0
    dropped: bool = False
    diverged: str | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    passes: int = 0

    def saved(self) -> dict[str, Any]:
        family, learners = self.candidate.family, {"learner": self.learner, "best": self.best}
        return {name: getattr(self, name) for name in SAVED} | {
            name: {"learned": family.state(learner.estimator), **learner.progress()}
            for name, learner in learners.items()
        }

    def end_epoch(self, validation: Validation | None, tolerance: float) -> None:
        scores, order = (validation.scores(), list(validation.order)) if validation else ({}, [])
        self.epochs.append({"epoch": len(self.epochs) + 1, **scores})
        helped = not self.best_order or order[0] < self.best_order[0] * (1 - tolerance)
        self.idle = 0 if helped else self.idle + 1
        if helped or order < self.best_order:
            self.best, self.best_order, self.best_epoch = self.learner, order, len(self.epochs)
            self.validation = validation


class Trainer:
    """Takes candidates through a problem's rows. They share the statistics and the blocks."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.statistics = problem, compute_statistics(problem)
        self.prior = problem.prior(self.statistics.label_weights)
        self._feeds: dict[Any, Feed] = {}
        self._garbage = 0

    def trials(self, candidates: Sequence[Candidate[Streaming]], saved: Any) -> Iterator[Trial]:
        """Train candidates side by side, from a checkpoint's progress if any is `saved`."""
        trainings = [self.start(c, saved[n] if saved else None) for n, c in enumerate(candidates)]
        if saved:
            self.problem.session.say(f"Resuming after {trainings[0].learner.rows_seen:,} rows.")
        self.train(trainings)
        while trainings:  # One at a time, so that a loser's memory is freed.
            yield self.trial(trainings.pop(0))

    def most_epochs(self, candidate: Candidate[Streaming]) -> int:
        most = MOST_EPOCHS if self.problem.start is None else USUAL_EPOCHS
        usual = default_epochs(self.statistics.rows, most)
        if self.problem.validation is None:
            usual = min(usual, self._update_epochs())
        return self.problem.settings.train.epochs or usual

    def _update_epochs(self) -> int:
        """A model that took several epochs has steps too short to learn another small log in one.

        A log that is far smaller than what it knows would only be learned by heart.
        """
        start, rows = self.problem.start, self.statistics.rows
        if start is None or start.dwarfs(rows):
            return 1
        return min(start.epochs, max(UPDATE_ROWS // rows, 1))

    def feed(self, candidate: Candidate[Streaming]) -> Feed:
        """The candidate's blocks. All feeds of a trainer have the same rows in the same order."""
        key, statistics = (candidate.family.column_factors, candidate.numbers_only), self.statistics
        if key not in self._feeds:
            featurizer, labels = statistics.featurizer, statistics.label_weights
            total = labels.sum() if self.problem.n_classes else labels[0]
            scale, rule = (
                float(np.float32(statistics.rows / total)),
                candidate.family.column_factors,
            )
            factors = None if rule is unscaled else rule(self._weighed(scale))
            if candidate.numbers_only:
                factors = np.ones(featurizer.n_columns, np.float32) if factors is None else factors
                factors[featurizer.n_numbers :] = 0
            encoding = self.problem.encoding  # What 0.1.0 began must end as it would have.
            gaps = (
                [] if encoding.verbatim else calendar_gaps(encoding, featurizer, statistics.counts)
            )
            recipe = Recipe(featurizer, factors, scale, gaps)
            merged = self.problem.settings.train.strategy == "parallel"
            self._feeds[key] = Feed.of(self.problem.train, recipe, statistics, merged)
        return self._feeds[key]

    def learner(self, candidate: Candidate[Streaming]) -> Learner:
        """The model before its first block, or where the problem's earlier model stopped."""
        family, start = candidate.family, self.problem.start
        params = {**candidate.params, **self._chosen(candidate)}
        learner = family.learner(params, self.problem.settings, self.statistics)
        if start is not None:
            family.restore(learner.estimator, self._rescaled(candidate, start.learned, np.divide))
            family.learn_on(learner, self.problem, self.statistics)
        return learner

    def start(self, candidate: Candidate[Streaming], saved: Any = None) -> Training:
        """A new training, or the one that was `saved`."""
        if saved is None:
            learner = self.learner(candidate)
            return Training(candidate, learner, learner)
        learners = {}
        for name in ("learner", "best"):
            progress, learner = dict(saved[name]), self.learner(candidate)
            candidate.family.restore(learner.estimator, progress.pop("learned"))
            learners[name] = learner.at(**progress)
        return Training(candidate, **{**saved, **learners})

    def train(self, trainings: list[Training]) -> None:
        """Train each until it stops improving."""
        problem, settings = self.problem, self.problem.settings.train

        def going_on() -> list[Training]:
            live = (t for t in trainings if not t.dropped and t.idle < settings.patience)
            return [t for t in live if len(t.epochs) < self.most_epochs(t.candidate)]

        def checkpoint() -> None:
            problem.checkpoint.save([training.saved() for training in trainings])

        while active := going_on():
            epoch, feed = len(active[0].epochs) + 1, self.feed(active[0].candidate)
            most = max(self.most_epochs(training.candidate) for training in active)
            problem.session.outlook.begin_epoch(epoch, most)
            self.advance(active, epoch * feed.n_blocks, checkpoint)
            active = going_on()
            choosing = problem.validation is not None and (len(trainings) > 1 or most > 1)
            scored: Sequence[Validation | None]
            scored = self.validate(problem, active) if choosing else [None] * len(active)
            for training, validation in zip(active, scored, strict=True):
                training.end_epoch(validation, settings.tolerance)
            problem.session.outlook.end_epoch(each.loss for each in scored if each)
            if choosing and epoch < most and feed.n_rows * len(active) > ROWS_FOR_EPOCHS:
                checkpoint()

    def advance(
        self, trainings: list[Training], stop: int, on_snapshot: Callable[[], None] = lambda: None
    ) -> None:
        """Train up to block number `stop`. One that diverges is dropped, and the others go on."""
        groups: dict[Any, list[Training]] = {}
        for each in trainings:
            groups.setdefault((id(self.feed(each.candidate)), each.learner.step), []).append(each)
        for group in groups.values():

            def adopt(learners: list[Learner], group: list[Training] = group) -> None:
                for training, learner in zip(group, learners, strict=True):
                    training.learner = learner
                if len(trainings) > 1:
                    self._collect_garbage(learners)

            feed, seconds = (
                self.feed(group[0].candidate),
                self.problem.settings.train.checkpoint_seconds,
            )
            try:
                advance([t.learner for t in group], feed, stop, seconds, adopt, on_snapshot)
            except DivergedError as error:
                if len(group) == 1:
                    group[0].dropped, group[0].diverged = True, str(error)
                    continue
                # The error does not say whose it is, but all are still at their last snapshot.
                for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                    self.advance(half, stop, on_snapshot)

    def validate(self, problem: Problem, trainings: list[Training]) -> list[Validation]:
        scorers = [self.scorer(training.candidate, training.learner) for training in trainings]
        return validate(problem, scorers, self.prior) if scorers else []

    def scorer(self, candidate: Candidate[Streaming], learner: Learner) -> Scorer:
        return candidate.family.scorer(learner, self.feed(candidate).recipe)

    def trial(self, training: Training) -> Trial:
        """The model after its best epoch."""
        candidate, best, seen = training.candidate, training.best, training.learner.rows_seen
        if training.dropped:
            return Trial(
                candidate, seen, dropped=True, diverged=training.diverged, scores=training.scores
            )
        state = None
        if candidate.family.saves and not candidate.numbers_only:
            # The factors will have changed by the time that it learns on.
            learned = self._rescaled(candidate, candidate.family.state(best.estimator), np.multiply)
            start, statistics = self.problem.start, self.statistics
            rows, epochs = (start.rows, start.epochs) if start else (0, training.best_epoch)
            state = State(
                learned, statistics.featurizer, statistics.counts, rows + statistics.rows, epochs
            )
        return Trial(
            candidate,
            seen,
            self.scorer(candidate, best),
            self.prior,
            self._chosen(candidate),
            state,
            validation=training.validation,
            scores=training.epochs[training.best_epoch - 1] | training.scores,
            training={"rows_seen": best.rows_seen, "epochs": training.best_epoch},
            epochs=[epoch for epoch in training.epochs if len(epoch) > 1],
            learning_curve=best.curve(),
        )

    def _weighed(self, scale: float) -> TrainingStatistics:
        """The statistics, with each row counted by its weight times `scale`."""
        problem, statistics = self.problem, self.statistics
        if not problem.encoding.schema.weight or statistics.featurizer.course:
            return statistics
        weights = problem.train.scan("statistics", ColumnWeights.of, statistics.featurizer, scale)
        earlier = problem.start.counts if problem.start else 0
        return replace(statistics, counts=weights.result() + earlier)

    def _chosen(self, candidate: Candidate[Streaming]) -> dict[str, Any]:
        """The pilot's steps, or else defaults for the log's size. A continued model has its own."""
        family = candidate.family
        if self.problem.start is not None:
            return {}
        usual = dict(family.for_small_logs() if is_small(self.statistics.rows) else {})
        usual |= family.settled_steps(candidate.params, self.problem.settings)
        return {name: value for name, value in usual.items() if name not in candidate.params}

    def _collect_garbage(self, learners: list[Learner]) -> None:
        """Waiting on Dask leaves reference cycles, which hold copies of the models."""
        arrays = (array for each in learners for array in learned_arrays(each.estimator).values())
        self._garbage += sum(np.asarray(array).nbytes for array in arrays)
        if self._garbage > MOST_GARBAGE:
            self._garbage = 0
            gc.collect()

    def _rescaled(
        self, candidate: Candidate[Streaming], learned: dict[str, Any], by: np.ufunc
    ) -> dict[str, Any]:
        factors = self.feed(candidate).recipe.factors
        names = () if factors is None else candidate.family.scaled & learned.keys()
        return learned | {name: by(learned[name], factors) for name in names}
