"""Training candidates and choosing among them, on the validation rows or across folds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ctr_dask.common.choice import Choice
from ctr_dask.errors import DivergedError, InputError
from ctr_dask.selection.folds import folds_of, measure, spread
from ctr_dask.selection.halving import Halving
from ctr_dask.selection.pilot.settling import settle
from ctr_dask.selection.ranking import figures, order, score_for, table
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.training.epochs import Trainer
from ctr_dask.training.family import Candidate, Streaming, Trial
from ctr_dask.training.problem import Problem

Candidates = Sequence[Candidate[Any]]
# Scores that training's own validation gives, since calibration does not change them.
ALWAYS_KNOWN = ("log_loss", "roc_auc", "rmse", "r2")
COPIES = 3  # The learner, its copy in training, and its scorer or its best epoch.


def fit(problem: Problem, candidates: Candidates) -> Trial:
    """The model of one candidate, or of the best of a few, which all train to their end."""
    problem, choices = settle(problem, candidates)
    if len(candidates) > 1:
        trial = _best(problem, _trials(problem, candidates), score_for(problem.link.task, None))
    else:
        (trial,) = _trials(problem, candidates)
    if trial.diverged:
        raise DivergedError(trial.diverged)
    return _with_choices(trial, problem, choices)


def search(problem: Problem, candidates: Candidates) -> Trial:
    """The best of many candidates, found as the [tune] settings say."""
    problem, tune = replace(problem, checkpoint=Checkpoint()), problem.settings.tune
    score = score_for(problem.link.task, tune.score)
    problem.session.say(f"Searching {len(candidates)} candidates, by {score}.")
    settled, choices = settle(problem, candidates)
    centred = [each.centred(settled.settings) for each in candidates]
    if tune.folds:
        trials = _across_folds(problem, candidates, score, tune.folds)
        trials = [replace(t, candidate=each) for t, each in zip(trials, centred, strict=True)]
        best = fit(settled, [_winner(trials, score).candidate])
        best = _with_table(best, trials, score, tune.folds)
    else:
        halve_by = score if tune.halving and score in ALWAYS_KNOWN else None
        best = _best(settled, _trials(settled, centred, tune.memory, halve_by), score)
    return _with_choices(best, settled, choices)


def _with_choices(trial: Trial, settled: Problem, choices: list[Choice]) -> Trial:
    settings = settled.settings
    values = {"features.crosses": settings.features.crosses, "pilot": settings.pilot}
    return replace(trial, choices=choices + trial.choices, settings=values)


def _trials(
    problem: Problem, candidates: Candidates, memory: int | None = None, halve_by: str | None = None
) -> Iterator[Trial]:
    """Train all candidates. Streaming ones share their blocks, as many as fit in `memory`."""
    if streaming := [each for each in candidates if isinstance(each.family, Streaming)]:
        saved, trainer = problem.checkpoint.load(), _trainer(problem, halve_by)
        for wave in _waves(trainer, streaming, memory) if memory else [streaming]:
            yield from trainer.trials(wave, saved)
    others = (each for each in candidates if not isinstance(each.family, Streaming))
    for family, group in groupby(others, key=lambda each: each.family):
        yield from family.fit(problem, list(group))


def _trainer(problem: Problem, halve_by: str | None) -> Trainer:
    if problem.settings.train.strategy == "parallel":
        from ctr_dask.training.parallel.trainer import (
            ShardedTrainer,  # SciPy's optimisers are slow to import.
        )

        return ShardedTrainer(problem)
    return Halving(problem, halve_by) if halve_by else Trainer(problem)


def _waves(trainer: Trainer, candidates: Candidates, memory: int) -> Iterator[Candidates]:
    wave: list[Candidate[Any]] = []
    held, n_classes = 0, trainer.problem.n_classes
    shape = trainer.statistics.featurizer.n_columns, n_classes if n_classes > 2 else 1
    for each in candidates:
        size = COPIES * each.family.model_bytes(trainer.learner(each).estimator, *shape)
        if wave and held + size > memory:
            yield wave
            wave, held = [], 0
        wave.append(each)
        held += size
    yield wave


def _best(problem: Problem, trials: Iterable[Trial], score: str) -> Trial:
    if problem.validation is None:
        raise InputError(
            "Choosing among candidates needs validation rows, and the split has none. "
            "Give them a share in split.ratios, or search with tune.folds."
        )
    seen, best = [], None
    for trial in trials:
        if not trial.dropped:
            trial = replace(trial, validation=trial.validated(problem))
            if score not in ALWAYS_KNOWN:
                found = measure(problem, trial, problem.validation)
                trial = replace(trial, scores=trial.scores | {score: found[score]})
        seen.append(replace(trial, scorer=None, state=None))  # Only the best model is kept.
        best = trial if best is None else min(best, trial, key=lambda each: order(each, score))
    _winner(seen, score)
    assert best is not None
    return _with_table(best, seen, score)


def _across_folds(
    problem: Problem, candidates: Candidates, score: str, n_folds: int
) -> list[Trial]:
    """Each candidate's mean scores. It runs to the end of every fold, which has its own pilot."""
    results: list[list[dict[str, Any]]] = [[] for _ in candidates]
    trials = [Trial(candidate, 0) for candidate in candidates]
    # The streaming ones are trained first.
    places = sorted(
        range(len(trials)), key=lambda at: not isinstance(candidates[at].family, Streaming)
    )
    for unsettled, scored in folds_of(problem, n_folds):
        rest, _ = settle(unsettled, candidates)
        centred = [each.centred(rest.settings) for each in candidates]
        for at, trial in zip(
            places, _trials(rest, centred, problem.settings.tune.memory), strict=True
        ):
            trials[at] = replace(trials[at], rows_seen=trials[at].rows_seen + trial.rows_seen)
            if trial.dropped:
                trials[at] = replace(trials[at], dropped=True, diverged=trial.diverged)
            else:
                results[at].append(measure(rest, trial, scored))

    def averaged(trial: Trial, folds: list[dict[str, Any]]) -> Trial:
        metrics = spread(folds)
        means = {name: metrics[name]["mean"] for name in (*ALWAYS_KNOWN, score) if name in metrics}
        return replace(trial, scores=means | {"spread": metrics})

    return [
        t if t.dropped else averaged(t, folds) for t, folds in zip(trials, results, strict=True)
    ]


def _winner(trials: Sequence[Trial], score: str) -> Trial:
    best = min(trials, key=lambda trial: order(trial, score))
    if best.dropped:
        raise DivergedError("Every candidate diverged. Search lower learning rates.")
    if figures(best).get(score) is None:
        raise InputError(
            f"The rows that are held out are too few to give a {score}. "
            "Use more rows, or give validation a greater share in split.ratios."
        )
    return best


def _with_table(
    best: Trial, trials: Sequence[Trial], score: str, folds: int | None = None
) -> Trial:
    diverged = (trial.candidate for trial in trials if trial.diverged)
    notes = [f"{each.name} diverged with {dict(each.params)}." for each in diverged]
    search = {"score": score, "folds": folds, "candidates": table(trials, score)}
    return replace(best, search=search, notes=best.notes + notes)
