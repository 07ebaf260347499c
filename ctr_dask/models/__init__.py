"""Estimators that know nothing of partitions or clusters."""

from ctr_dask.lazy import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "adaptive": ["AdaGradClassifier", "FTRLClassifier"],
        "factorization": ["FFMClassifier", "FMClassifier"],
        "multinomial": ["OnlineMultiLogisticRegression"],
        "regression": ["Lasso", "LinearRegression"],
    },
)
