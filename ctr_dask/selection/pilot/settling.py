"""What a job leaves to the pilot, and the problem in which that is settled."""

from collections.abc import Sequence
from typing import Any

from ctr_dask.common.choice import Choice
from ctr_dask.selection.pilot.choosing import CROSSES, Pilot, Question
from ctr_dask.selection.pilot.rehearsal import MOST_VALUES
from ctr_dask.settings import Settings
from ctr_dask.training.family import Candidate, Streaming
from ctr_dask.training.problem import Problem

MOST_ROWS = 500_000
USUAL_LIST = 10  # A guess at the values in a multi-valued cell. The sample is cut if it holds more.


def settle(problem: Problem, candidates: Sequence[Candidate[Any]]) -> tuple[Problem, list[Choice]]:
    """The problem with nothing left for the pilot, and what the pilot chose."""
    if problem.checkpoint.resume and problem.checkpoint.is_verbatim():
        problem = problem.with_settings({"pilot.enabled": False})
    settings = problem.settings
    fresh = problem.start is None and settings.features.recipe != "course"
    questions = _questions(settings, candidates) if fresh and settings.pilot.enabled else []
    questions = [q for q in questions if len(problem.encoding.fields) <= q.family.most_fields]
    crossing = settings.features.crosses == "auto"
    problem = problem.with_settings({CROSSES: []}) if crossing else problem
    crossing = crossing and bool(questions) and problem.link.task == "binary"
    questions = [q for n, q in enumerate(questions) if q.wanted or (crossing and not n)]
    if not questions:
        return problem, []
    encoding, n_rows = problem.encoding, problem.train.source.n_rows
    width = len(encoding.tokens) + 2 * len(encoding.numbers) + USUAL_LIST * len(encoding.bags)
    rows = min(MOST_ROWS, round(MOST_VALUES / 0.7 / max(width, 1)))  # 70% are training rows.
    about = problem.settings, encoding, problem.n_classes, min(1.0, rows / max(n_rows, 1))
    pilot = Pilot(questions, crossing, *about, problem.validation is not None)
    with problem.session.stage("pilot"):
        choices = problem.train.on_sample("pilot", pilot.choices, rows=rows)
    return problem.with_settings({choice.setting: choice.value for choice in choices}), choices


def _questions(settings: Settings, candidates: Sequence[Candidate[Any]]) -> list[Question]:
    """One for each streaming family, with the parameters that all its candidates agree on."""
    families: dict[str, Streaming] = {}
    by_family: dict[Streaming, list[dict[str, Any]]] = {}
    for candidate in candidates:
        given = {k: v for k, v in candidate.params.items() if k not in candidate.relative}
        for each in candidate.family.streamed(given):
            family = families.setdefault(each.name, each.family)
            by_family.setdefault(family, []).append(dict(each.params))
    questions = []
    for family, (first, *rest) in by_family.items():
        common = {k: v for k, v in first.items() if all(k in r and r[k] == v for r in rest)}
        params = {**family.settled_steps(common, settings), **common}
        unset = tuple(name for name in family.steps_under(first) if name not in params)
        wanted = tuple(name for name in unset if any(name not in r for r in (first, *rest)))
        questions += [Question(family, params, unset, wanted)] if family.steps else []
    return questions
