"""`--model auto`: several kinds of model on one parse, and the best of them or their blend."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ctr_dask.errors import DivergedError, InputError
from ctr_dask.families.factorization import FFM
from ctr_dask.families.sgd import SGD
from ctr_dask.families.trees.family import BoostedTrees
from ctr_dask.scoring.blend import BlendScorer
from ctr_dask.selection.blending import blend_weights
from ctr_dask.selection.ranking import table
from ctr_dask.selection.search import fit
from ctr_dask.settings import Settings
from ctr_dask.training.family import BatchFamily, Candidate, Family, Params, Streaming, Trial
from ctr_dask.training.memory import Extent
from ctr_dask.training.problem import Problem

MEMBERS: dict[str, Family] = {family.name: family for family in (SGD(), FFM(), BoostedTrees())}


class Auto(BatchFamily):
    name = "auto"

    def new(self, params: Params, course: bool) -> Any:
        from ctr_dask.models.blend import Blend

        return Blend()

    def check(self, params: Params, settings: Settings) -> None:
        self.build(params).check_parameters()
        for member in self._members(params):
            member.family.check(member.params, settings)

    def most_bytes(self, params: Params, extent: Extent, settings: Settings) -> int:
        members = self._members(params, extent.n_fields)
        return max(each.family.most_bytes(each.params, extent, settings) for each in members)

    def streamed(self, params: Params) -> list[Candidate[Streaming]]:
        return [c for each in self._members(params) for c in each.family.streamed(each.params)]

    def fit(self, problem: Problem, candidates: list[Candidate[Any]]) -> Iterator[Trial]:
        for candidate in candidates:
            blend = self.build(candidate.params)
            if not blend.weights and problem.validation is None:
                raise InputError(
                    "auto chooses on validation rows, and the split has none. Give them a share "
                    "in split.ratios, or name another model."
                )
            trials, notes = self._trials(problem, candidate, blend.epochs or {})
            if blend.weights:
                weights = [blend.weights[trial.candidate.name] for trial in trials]
                yield _blended(candidate, trials, weights)
            else:
                chosen = _chosen(problem, candidate, trials)
                yield replace(chosen, notes=chosen.notes + notes)

    def _members(self, params: Params, n_fields: int = 0) -> list[Candidate[Any]]:
        """The models to train on a log of so many fields."""
        blend = self.build(params)
        return [
            Candidate(family, getattr(blend, name) or {})
            for name, family in MEMBERS.items()
            if (blend.weights.get(name) if blend.weights else n_fields <= family.most_fields)
        ]

    def _trials(
        self, problem: Problem, candidate: Candidate[Any], epochs: dict[str, int]
    ) -> tuple[list[Trial], list[str]]:
        """Those of the members that can learn this log, and a note on each of the others."""
        trials, notes = [], []
        members = self._members(candidate.params, len(problem.encoding.fields))
        for member in members:
            own = problem.nested(member.name).with_epochs(
                epochs.get(member.name, problem.settings.train.epochs)
            )
            try:
                trial = fit(own, [replace(member, numbers_only=candidate.numbers_only)])
                trials.append(replace(trial, validation=trial.validated(problem)))
            except DivergedError as error:
                if member is members[-1] and not trials:
                    raise
                notes.append(f"{member.name} was left out: {error}")
        wide = MEMBERS.keys() - {member.name for member in members}
        return trials, notes + [f"The log has too many columns for {name}." for name in wide]


def _chosen(problem: Problem, candidate: Candidate[Any], trials: list[Trial]) -> Trial:
    weights = blend_weights(problem, trials)
    shares = {t.candidate.name: weight for t, weight in zip(trials, weights, strict=True)}
    rows = table([replace(trial, candidate=trial.settled) for trial in trials], "log_loss")
    if max(weights) == 1:
        chosen = trials[weights.index(1)]
    else:
        chosen = _blended(candidate, trials, weights)
        chosen = replace(chosen, validation=chosen.validated(problem))
        rows = [row | {"blended": shares[row["model"]]} for row in rows]
    return replace(chosen, search={"score": "log_loss", "folds": None, "candidates": rows})


def _blended(candidate: Candidate[Any], trials: list[Trial], weights: list[float]) -> Trial:
    """What it has `chosen` repeats it without validation rows."""
    parts = {t.candidate.name: t for t, weight in zip(trials, weights, strict=True) if weight}
    weights = [weight for weight in weights if weight]
    chosen: dict[str, Any] = {name: dict(part.settled.params) for name, part in parts.items()}
    chosen["weights"] = dict(zip(parts, weights, strict=True))
    chosen["epochs"] = {name: part.training["epochs"] for name, part in parts.items()}
    return Trial(
        candidate,
        sum(trial.rows_seen for trial in trials),
        BlendScorer([part.model for part in parts.values()], weights),
        trials[0].prior,
        chosen,
        training={"rows_seen": max(part.training["rows_seen"] for part in parts.values())},
        notes=[note for part in parts.values() for note in part.notes],
    )
