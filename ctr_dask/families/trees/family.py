"""The trainer of `tree`, `forest` and `boosted`: one task that grows trees on a sample."""

from dataclasses import replace
from typing import Any

from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.families.trees.out_of_fold import Lesson, Plan, prepare_lesson
from ctr_dask.models.trees.nodes import Nodes
from ctr_dask.scoring.trees import TreeScorer
from ctr_dask.training.judging import search_table, validate
from ctr_dask.training.problem import Fitted, Problem

ROWS_A_THREAD = 100_000  # With fewer, LightGBM's threads mostly wait for one another.


def fit(problem: Problem, candidates: list[Candidate]) -> Fitted:
    _refuse_the_impossible(problem, candidates[0].name)
    models = [candidate.build(1) for candidate in candidates]
    plans = []
    for candidate, model in zip(candidates, models, strict=True):
        model.check_parameters()
        linear = getattr(model, "linear", None)
        plans.append(Plan(model.sample_rows, linear, candidate.numbers_only))
    fitted: dict[int, Fitted] = {}
    for plan in dict.fromkeys(plans):
        lesson = prepare_lesson(problem, plan)
        for number in (number for number, own in enumerate(plans) if own == plan):
            fitted[number] = _fit_one(problem, candidates[number], models[number], lesson)
        del lesson
    if len(candidates) == 1:
        return fitted[0]

    numbers = range(len(candidates))
    verdicts = validate(problem, [fitted[number].scorer for number in numbers], fitted[0].prior)
    ranked = sorted(numbers, key=lambda number: verdicts[number].order)
    search = search_table(
        [
            (candidates[n], verdicts[n].scores(), fitted[n].record["training"]["rows_seen"])
            for n in ranked
        ]
    )
    winner = fitted[ranked[0]]
    return replace(winner, record=winner.record | {"search": search})


def _refuse_the_impossible(problem: Problem, name: str) -> None:
    if problem.start is not None:
        raise InputError(f"A {name} model cannot learn on from an earlier one. Train afresh.")
    if problem.settings.train.strategy == "parallel":
        raise InputError(
            f"A {name} model is grown on one worker, with all its threads, so it cannot use "
            "--strategy parallel. Leave that option out."
        )


def _fit_one(problem: Problem, candidate: Candidate, model: Any, lesson: Lesson) -> Fitted:
    nodes, seen = _grow(problem, model, lesson), len(lesson.train.labels)
    training = {"rows_seen": seen, "trees": len(nodes.roots)}
    note = f"The trees saw all {seen:,} training rows."
    if seen < lesson.rows:
        others = "click rates and the linear model" if lesson.inputs.linear else "click rates"
        note = (
            f"The trees saw a sample of {seen:,} of the {lesson.rows:,} training rows; "
            f"model.sample_rows sets its size. The tokens' {others} come from all of them."
        )
    if lesson.inputs.linear:
        # A refit has no validation rows to stop by, so it repeats these two choices.
        training["epochs"] = lesson.epochs or 1
        chosen = {"n_estimators": len(nodes.roots)}
        candidate = replace(candidate, params={**candidate.params, **chosen})
    scorer = TreeScorer(lesson.inputs, nodes, lesson.click_rate)
    prior = problem.prior(lesson.label_weights)
    return Fitted(candidate, scorer, prior, {"training": training, "notes": [note]})


def _grow(problem: Problem, model: Any, lesson: Lesson) -> Nodes:
    stored, n_rows = problem.train.stored, len(lesson.train.labels)

    def attempt() -> Nodes:
        worker, threads = max(stored.session.workers().items(), key=lambda item: item[1])
        threads = max(1, min(threads, n_rows // ROWS_A_THREAD))
        shared = stored.tasks.share(_Growth(model, lesson, problem.settings.seed), on=worker)
        return stored.tasks.fetch(
            stored.tasks.submit("trees", _Growth.run, shared, threads, on=worker)
        )

    with stored.session.stage("trees", rows=n_rows) as stage:
        nodes = stored.recovering(attempt)
        stage.advance(n_rows)
    return nodes


class _Growth:
    """The part of a lesson that travels to the worker."""

    def __init__(self, model: Any, lesson: Lesson, seed: int) -> None:
        self.model, self.args = model, (lesson.train, lesson.validation, lesson.click_rate, seed)

    def run(self, threads: int) -> Nodes:
        return self.model.grow(*self.args, threads)
