"""The models that `--model` can name."""

from ctr_dask.errors import InputError
from ctr_dask.families.auto import Auto
from ctr_dask.families.factorization import FFM, FM
from ctr_dask.families.multinomial import Multinomial
from ctr_dask.families.online import FTRL, AdaGrad
from ctr_dask.families.regression.family import LassoRegression, LeastSquares
from ctr_dask.families.sgd import SGD
from ctr_dask.families.trees.family import BoostedTrees, DecisionTree, RandomForest
from ctr_dask.settings import Settings
from ctr_dask.training.family import Family, Streaming

FAMILIES: list[Family] = [
    SGD(),
    AdaGrad(),
    FTRL(),
    FM(),
    FFM(),
    DecisionTree(),
    RandomForest(),
    BoostedTrees(),
    Auto(),
    LeastSquares(),
    LassoRegression(),
    Multinomial(),
]


def family_named(name: str) -> Family:
    by_name = {family.name: family for family in FAMILIES}
    if name not in by_name:
        raise InputError(f"There is no model {name!r}. Choose from: {', '.join(by_name)}.")
    return by_name[name]


def check_steps(settings: Settings) -> None:
    """Refuse a name in `pilot.rates` that no model would read."""
    known = [f"{f.name}.{step}" for f in FAMILIES if isinstance(f, Streaming) for step in f.steps]
    for model, steps in settings.pilot.rates.items():
        for name in (name for name in steps if f"{model}.{name}" not in known):
            raise InputError(
                f"Unknown setting 'pilot.rates.{model}.{name}'. The rates are: {', '.join(known)}."
            )
