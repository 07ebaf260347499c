"""The models that `--model` can name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ctr_dask.common.lazy import quick_import
from ctr_dask.errors import InputError
from ctr_dask.logs.schema import Task

SET_BY_TRAINING = {"factor_columns", "n_fields", "class_label"}


@dataclass(frozen=True)
class Family:
    """A kind of model.

    Attributes
    ----------
    estimator
        ``module:Class``, imported when it is needed.
    defaults
        The parameters that suit hashed click logs, where they differ from the class's own.
    trainer
        The module of `ctr_dask.training` whose `fit` trains it.
    """

    estimator: str
    task: Task = "binary"
    defaults: dict[str, Any] = field(default_factory=dict)
    trainer: str = "incremental"

    def estimator_class(self) -> Any:
        module, name = self.estimator.split(":")
        return getattr(quick_import(module), name)


FAMILIES = {
    "sgd": Family(
        "sklearn.linear_model:SGDClassifier",
        defaults={"loss": "log_loss", "learning_rate": "constant", "eta0": 0.3, "shuffle": False},
    ),
    "adagrad": Family("ctr_dask.models.online.adaptive:AdaGradClassifier"),
    "ftrl": Family("ctr_dask.models.online.adaptive:FTRLClassifier"),
    "fm": Family("ctr_dask.models.factorization.estimators:FMClassifier"),
    "ffm": Family("ctr_dask.models.factorization.estimators:FFMClassifier"),
    "tree": Family("ctr_dask.models.trees.estimators:Tree", trainer="trees"),
    "forest": Family("ctr_dask.models.trees.estimators:Forest", trainer="trees"),
    "boosted": Family("ctr_dask.models.trees.estimators:Boosted", trainer="trees"),
    "linear": Family(
        "ctr_dask.models.least_squares.estimators:LinearRegression", "regression", trainer="amounts"
    ),
    "lasso": Family(
        "ctr_dask.models.least_squares.estimators:Lasso", "regression", trainer="amounts"
    ),
    "multinomial": Family(
        "ctr_dask.models.multinomial.estimator:OnlineMultiLogisticRegression",
        task="multiclass",
        defaults={"learning_rate_type": "adagrad", "general_learning_rate": 0.04, "epsilon": 1.0},
    ),
}


@dataclass(frozen=True)
class Candidate:
    """A model to train: one of `FAMILIES` by name, or else the user's own `estimator`."""

    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    estimator: Any = None
    numbers_only: bool = False

    @property
    def family(self) -> Family:
        if self.estimator is not None:
            return Family(self.name)
        if self.name not in FAMILIES:
            names = ", ".join(FAMILIES)
            raise InputError(f"There is no model {self.name!r}. Choose from: {names}.")
        return FAMILIES[self.name]

    def build(self, n_rows: int, course: bool = False) -> Any:
        """A new estimator for `n_rows` training rows, which turn `C` into `alpha`."""
        from sklearn.base import clone

        given, family = dict(self.params), self.family
        if self.estimator is not None:
            estimator = clone(self.estimator)
        elif self.name == "sgd" and course:
            estimator = family.estimator_class()(loss="log_loss")
        else:
            # These defaults belong together: under a decay schedule, epsilon is the lowest rate.
            own_schedule = str(given.get("learning_rate_type", "adagrad")).lower() != "adagrad"
            estimator = family.estimator_class()(**({} if own_schedule else family.defaults))
        known = estimator.get_params().keys() - SET_BY_TRAINING
        if "C" in given.keys() - known and "alpha" in known:
            if "alpha" in given or not isinstance(given["C"], int | float) or given["C"] <= 0:
                raise InputError("Give either model.alpha, or a model.C above 0.")
            given["alpha"] = 1 / (given.pop("C") * n_rows)
        for name in sorted(given.keys() - known):
            raise InputError(
                f"Unknown setting 'model.{name}'. "
                f"The parameters of {self.name} are: {', '.join(sorted(known))}."
            )
        if self.name == "sgd" and not course and "alpha" not in given:
            given.setdefault("penalty", None)
        if given.get("penalty") == "none":  # TOML has no None.
            given["penalty"] = None
        return estimator.set_params(**given)

    def gentler(self) -> "Candidate":
        """This candidate with half of each default rate, which suits several passes."""
        rates = self.build(1).get_params().items() if self.estimator is None else ()
        halved = {name: value / 2 for name, value in rates if name in ("rate", "factor_rate")}
        return replace(self, params={**halved, **self.params})

    def check(self) -> None:
        """Refuse unknown parameters and bad values now, rather than after reading the log."""
        estimator = self.build(1)
        if hasattr(estimator, "check_parameters"):
            estimator.check_parameters()
