"""What a kind of model must answer, so that nothing else guesses from its name or attributes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from ctr_dask.common.choice import Choice
from ctr_dask.errors import InputError
from ctr_dask.logs.schema import Task
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import EstimatorScorer, Scorer
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range
from ctr_dask.training.learner import Learner, learned_arrays
from ctr_dask.training.memory import Extent
from ctr_dask.training.parallel.merging import Merger
from ctr_dask.training.problem import Problem, State
from ctr_dask.training.recipe import Recipe
from ctr_dask.training.statistics import TrainingStatistics
from ctr_dask.training.validation import Validation, validate

Params = Mapping[str, Any]
Space = dict[str, list[Any] | Range]
Kind = TypeVar("Kind", bound="Family", covariant=True)
USUAL_WIDTH, MOST_STRETCH = 52, 16  # The default steps suit Criteo's 52 values a row.


class Family(ABC):
    """A kind of model. It is either `Streaming` or `BatchFamily`.

    Attributes
    ----------
    space
        What `tune` searches, in multiples of each parameter's default, so that a grid holds the
        model that `run` would train.
    set_by_training
        The estimator's parameters that are no settings.
    saves
        Whether arrays can hold a model in training, so that it can resume.
    most_fields, to_shrink
        How many feature columns it can take, and what to do where fewer bits would not fit either.
    """

    name: str
    task: Task = "binary"
    space: ClassVar[Mapping[str, Range]] = {}
    set_by_training: ClassVar[frozenset[str]] = frozenset()
    saves: ClassVar[bool] = True
    most_fields: float = math.inf
    to_shrink = "Leave numeric columns out with columns.ignore"

    @abstractmethod
    def new(self, params: Params, course: bool) -> Any:
        """An estimator with the defaults that go with `params`. Import its class only here."""

    def build(self, params: Params, n_rows: int = 1, course: bool = False) -> Any:
        """An estimator with `params`, for `n_rows` training rows, which turn `C` into `alpha`."""
        estimator, given = self.new(params, course), dict(params)
        known = estimator.get_params().keys() - self.set_by_training
        if "C" in given.keys() - known and "alpha" in known:
            if "alpha" in given or not isinstance(given["C"], int | float) or given["C"] <= 0:
                raise InputError("Give either model.alpha, or a model.C above 0.")
            given["alpha"] = 1 / (given.pop("C") * n_rows)
        for name in sorted(given.keys() - known):
            raise InputError(
                f"Unknown setting 'model.{name}'. "
                f"The parameters of {self.name} are: {', '.join(sorted(known))}."
            )
        if given.get("penalty") == "none":  # TOML has no None.
            given["penalty"] = None
        return estimator.set_params(**given)

    def check(self, params: Params, settings: Settings) -> None:
        """Refuse what cannot work now, rather than after reading the log."""
        self.build(params)

    def most_bytes(self, params: Params, extent: Extent, settings: Settings) -> int:
        """How large the model can get. This suits a weight and an accumulator a column."""
        return 8 * extent.outputs * extent.n_columns

    def streamed(self, params: Params) -> "list[Candidate[Streaming]]":
        """The models that the epoch loop trains for this one, which the pilot rehearses."""
        return []

    def default_space(self, settings: Settings) -> Space:
        space: Space = {}
        for name, times in self.space.items():
            usual = getattr(self.build({}), name)
            bounds = {end: type(usual)(getattr(times, end) * usual) for end in ("low", "high")}
            space[name] = times.model_copy(update=bounds)
        return space


@dataclass(frozen=True)
class Candidate(Generic[Kind]):
    """A model to train. With `numbers_only`, it sees no tokens.

    The steps that are `relative` were placed around their defaults, and follow the pilot's choice.
    """

    family: Kind
    params: Params = field(default_factory=dict)
    numbers_only: bool = False
    relative: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return self.family.name

    def with_params(self, **params: Any) -> Self:
        return replace(self, params={**self.params, **params})

    def centred(self, settings: Settings) -> Self:
        """With its `relative` steps moved from around their defaults to around the settled ones."""
        chosen = settings.pilot.rates.get(self.name, {})
        moved = {
            name: self.params[name] * chosen[name] / getattr(self.family.build({}), name)
            for name in self.relative & chosen.keys()
        }
        rounded = {name: float(f"{rate:.4g}") for name, rate in moved.items()}
        return replace(self.with_params(**rounded), relative=frozenset())


@dataclass(frozen=True)
class Trial:
    """What came of training a candidate.

    Attributes
    ----------
    chosen
        Parameters that training chose itself.
    choices, settings
        What the pilot chose beforehand, and by dotted name the settings that it left so.
    scorer
        The model, not yet calibrated.
    dropped
        Whether it was given up: as hopeless, or because it `diverged` for this reason.
    validation
        How it does on the validation rows, if that has been measured.
    scores
        Its figures in a table of candidates, where they differ from those of `validation`.
    training, epochs, learning_curve, coefficients, notes, search
        Sections of metrics.json.
    """

    candidate: Candidate[Any]
    rows_seen: int
    scorer: Scorer | None = None
    prior: list[float] = field(default_factory=list)
    chosen: Params = field(default_factory=dict)
    state: State | None = None
    dropped: bool = False
    diverged: str | None = None
    validation: Validation | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    epochs: list[dict[str, Any]] = field(default_factory=list)
    learning_curve: list[dict[str, float]] = field(default_factory=list)
    coefficients: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    search: dict[str, Any] | None = None
    choices: list[Choice] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> Scorer:
        """The scorer of a trial that ran to its end."""
        assert self.scorer is not None
        return self.scorer

    @property
    def settled(self) -> Candidate[Any]:
        """The candidate that repeats this model without choosing anything."""
        return self.candidate.with_params(**self.chosen)

    def validated(self, problem: Problem) -> Validation:
        return self.validation or validate(problem, [self.model], self.prior)[0]

    def link(self, problem: Problem) -> Link:
        """The model's link, calibrated on the validation rows if the settings ask for that."""
        calibrating = problem.settings.train.calibrate and problem.link.task == "binary"
        return self.validated(problem).link if calibrating else problem.link


class BatchFamily(Family):
    """A kind of model that has a way of training of its own."""

    @abstractmethod
    def fit(self, problem: Problem, candidates: list[Candidate[Any]]) -> Iterable[Trial]:
        """A trial for each candidate, in order. Ranking them is for `selection`."""


def unscaled(statistics: TrainingStatistics) -> np.ndarray | None:
    return None


class Streaming(Family):
    """A kind of model that `Incremental` trains block by block, in the one epoch loop.

    The defaults suit any scikit-learn classifier whose learned attributes are plain arrays.

    Attributes
    ----------
    steps
        The parameters that are learning rates, for the pilot to choose. A family without any
        is not rehearsed, and gets no crosses but those that are named.
    column_factors
        Gives what multiplies each column of the matrix, if anything.
    scaled
        The learned arrays that have a weight for each column, and so depend on those factors.
    fixed
        The parameters that decide the learned arrays' shapes.
    merger
        How copies of the model merge, if it can train in parallel.
    """

    steps: ClassVar[tuple[str, ...]] = ()
    column_factors: Callable[[TrainingStatistics], np.ndarray | None] = staticmethod(unscaled)
    scaled: ClassVar[frozenset[str]] = frozenset({"coef_"})
    fixed: ClassVar[tuple[str, ...]] = ()
    merger: ClassVar[Merger | None] = None

    def check(self, params: Params, settings: Settings) -> None:
        super().check(params, settings)
        if settings.train.strategy == "parallel" and self.merger is None:
            raise InputError(
                f"--strategy parallel merges only linear and factorization models, not "
                f"{self.name}. Use --strategy sequential."
            )

    def streamed(self, params: Params) -> "list[Candidate[Streaming]]":
        return [Candidate(self, params)]

    @property
    def stand_in(self) -> "Streaming":
        """The linear model that the pilot rehearses for the crosses and the steps they share."""
        return self

    def steps_under(self, params: Params) -> tuple[str, ...]:
        """The `steps` that count, and mean what they usually do, under these other parameters."""
        return self.steps

    def settled_steps(self, params: Params, settings: Settings) -> Params:
        """The steps that `pilot.rates` gives a model with these other parameters."""
        given = settings.pilot.rates.get(self.name, {})
        return {name: given[name] for name in self.steps_under(params) if name in given}

    def usual_steps(self, width: int, small: bool) -> dict[str, float]:
        """Where the pilot starts. The fewer values a row has, the more each must explain."""
        most = MOST_STRETCH if small else MOST_STRETCH // 2  # No later epoch smooths the noise out.
        stretch = 2 ** int(math.log2(np.clip(USUAL_WIDTH / max(width, 1), 1, most)))
        estimator = self.build(self.for_small_logs() if small else {})
        return {name: stretch * getattr(estimator, name) for name in self.steps}

    def for_small_logs(self) -> Params:
        """Other defaults, where a log is small enough for several epochs."""
        return {}

    def learner(
        self, params: Params, settings: Settings, statistics: TrainingStatistics
    ) -> Learner:
        """The model before its first block."""
        estimator = self.build(params, statistics.rows, statistics.featurizer.course)
        self.prepare(estimator, settings, statistics)
        if "random_state" in estimator.get_params().keys() - params.keys():
            estimator.random_state = self.seed(estimator, settings.seed)
        labels = statistics.label_weights
        prior = labels[1:] / labels[0] if self.task == "regression" else labels / labels.sum()
        return Learner.of(estimator, prior.tolist())

    def prepare(self, estimator: Any, settings: Settings, statistics: TrainingStatistics) -> None:
        """Give a new estimator the parameters that are `set_by_training`."""

    def seed(self, estimator: Any, seed: int) -> Any:
        return seed

    def state(self, estimator: Any) -> dict[str, Any]:
        """What the estimator has learned, as JSON values and arrays."""
        return learned_arrays(estimator)

    def restore(self, estimator: Any, state: dict[str, Any]) -> Any:
        """Give a new estimator what `state` gave."""
        vars(estimator).update(state)
        return estimator

    def by_column(self, learned: dict[str, Any]) -> list[np.ndarray]:
        """Views of a `state`'s linear weights and their accumulators, a row for each column."""
        return [learned[name].T for name in self.scaled & learned.keys()]

    def learn_on(self, learner: Learner, problem: Problem, statistics: TrainingStatistics) -> None:
        """Ready a learner that was given an earlier model's state for the problem's new rows."""

    def scorer(self, learner: Learner, recipe: Recipe) -> Scorer:
        """The model as it is now. This one asks the estimator, so it is right for any."""
        state = self.state(learner.estimator) if self.saves else None
        return EstimatorScorer(recipe.featurizer, learner.estimator, recipe.factors, state)

    def model_bytes(self, estimator: Any, n_columns: int, outputs: int) -> int:
        """Roughly the memory that the estimator will take: a weight and an accumulator each."""
        return 8 * outputs * n_columns
