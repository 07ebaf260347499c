"""A tree, a forest and boosted trees: one task grows them on a sample of the training rows."""

from collections.abc import Iterator
from typing import Any, ClassVar

from ctr_dask.errors import InputError
from ctr_dask.families.online import ABOVE, FTRL, AdaGrad
from ctr_dask.families.sgd import SGD
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range
from ctr_dask.training.family import BatchFamily, Candidate, Params, Streaming, Trial
from ctr_dask.training.problem import Problem

BELOW = Range(low=0.5, high=1.0, log=True, steps=2)
LINEAR = {family.name: family for family in (SGD(), AdaGrad(), FTRL())}


class DecisionTree(BatchFamily):
    name = "tree"
    space: ClassVar = {"max_depth": Range(low=0.25, high=1.0, log=False, steps=4), "l2": ABOVE}

    def new(self, params: Params, course: bool) -> Any:
        from ctr_dask.models.trees.estimators import Tree

        return Tree()

    def check(self, params: Params, settings: Settings) -> None:
        self.build(params).check_parameters()
        if settings.train.strategy == "parallel":
            raise InputError(
                f"A {self.name} model is grown on one worker, with all its threads, so it cannot "
                "use --strategy parallel. Leave that option out."
            )

    def linear(self, model: Any) -> Streaming | None:
        """The model that the trees correct, if any."""
        return None

    def streamed(self, params: Params) -> list[Candidate[Streaming]]:
        return [Candidate(linear)] if (linear := self.linear(self.build(params))) else []

    def fit(self, problem: Problem, candidates: list[Candidate[Any]]) -> Iterator[Trial]:
        from ctr_dask.families.trees.growing import grow
        from ctr_dask.families.trees.out_of_fold import SamplePlan, tree_sample

        plan, sample = None, None
        for candidate in candidates:
            model = self.build(candidate.params)
            own = SamplePlan(model.sample_rows, self.linear(model), candidate.numbers_only)
            if own != plan or sample is None:
                plan, sample = own, None  # Freed first, since it is large.
                sample = tree_sample(problem, plan)
            yield grow(problem, candidate, model, sample)


class RandomForest(DecisionTree):
    name = "forest"
    space: ClassVar = {"max_depth": BELOW, "max_features": BELOW}

    def new(self, params: Params, course: bool) -> Any:
        from ctr_dask.models.trees.estimators import Forest

        return Forest()


class BoostedTrees(DecisionTree):
    name = "boosted"
    space: ClassVar = {"max_depth": BELOW, "max_samples": BELOW}

    def new(self, params: Params, course: bool) -> Any:
        from ctr_dask.models.trees.estimators import Boosted

        return Boosted()

    def linear(self, model: Any) -> Streaming:
        return LINEAR[model.linear]
