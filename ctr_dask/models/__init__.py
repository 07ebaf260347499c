"""Estimators that know nothing of partitions or clusters."""

from typing import TYPE_CHECKING

from ctr_dask.common.lazy import lazy_exports

if TYPE_CHECKING:  # For type checkers and the import contract, which run nothing.
    from ctr_dask.models.factorization.estimators import FFMClassifier as FFMClassifier
    from ctr_dask.models.factorization.estimators import FMClassifier as FMClassifier
    from ctr_dask.models.least_squares.estimators import Lasso as Lasso
    from ctr_dask.models.least_squares.estimators import LinearRegression as LinearRegression
    from ctr_dask.models.multinomial.estimator import (
        OnlineMultiLogisticRegression as OnlineMultiLogisticRegression,
    )
    from ctr_dask.models.online.adaptive import AdaGradClassifier as AdaGradClassifier
    from ctr_dask.models.online.adaptive import FTRLClassifier as FTRLClassifier
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        {
            "factorization.estimators": ["FFMClassifier", "FMClassifier"],
            "least_squares.estimators": ["Lasso", "LinearRegression"],
            "multinomial.estimator": ["OnlineMultiLogisticRegression"],
            "online.adaptive": ["AdaGradClassifier", "FTRLClassifier"],
        },
    )
