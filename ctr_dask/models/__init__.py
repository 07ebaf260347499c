"""Estimators that know nothing of partitions or clusters."""

from ctr_dask.common.lazy import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "online.adaptive": ["AdaGradClassifier", "FTRLClassifier"],
        "factorization.estimators": ["FFMClassifier", "FMClassifier"],
        "multinomial.estimator": ["OnlineMultiLogisticRegression"],
        "least_squares.estimators": ["Lasso", "LinearRegression"],
    },
)
