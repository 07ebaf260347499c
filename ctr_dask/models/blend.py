"""The parameters of `--model auto`."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from ctr_dask.errors import InputError
from ctr_dask.models.validation import check_range

MODELS = ("sgd", "ffm", "boosted")


@dataclass(kw_only=True, repr=False, eq=False)
class Blend(BaseEstimator):
    """A weighted mean of some models' log odds.

    Parameters
    ----------
    sgd, ffm, boosted : dict, optional
        Each model's own parameters.
    weights : dict, optional
        The weight of each model to train. By default all are trained, and the validation rows
        give the weights.
    epochs : dict, optional
        By model, what replaces `train.epochs`.
    """

    sgd: dict[str, Any] | None = None
    ffm: dict[str, Any] | None = None
    boosted: dict[str, Any] | None = None
    weights: dict[str, float] | None = None
    epochs: dict[str, int] | None = None

    def check_parameters(self) -> None:
        for name, table in self.get_params().items():
            if not isinstance(table, dict | None):
                raise InputError(f"Setting model.{name} must be a table, but got {table!r}.")
            if name in MODELS:
                continue
            for model, value in (table or {}).items():
                setting = f"Setting model.{name}.{model}"
                if model not in MODELS:
                    raise InputError(f"{setting}: the models of auto are {', '.join(MODELS)}.")
                check_range(setting, value, 0, 10**6, closed=False, integer=name == "epochs")
