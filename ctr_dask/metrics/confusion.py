"""Metrics that follow from a confusion matrix, for any number of classes."""

from collections.abc import Sequence

import numpy as np

from ctr_dask.metrics.sums import Floats, Result, count, dot, ratio


def class_metrics(matrix: Floats, classes: Sequence[str]) -> Result:
    """Accuracy, and precision, recall and F1 by class and weighted by the classes' sizes.

    `matrix[i, j]` counts rows of class i predicted as j. As in scikit-learn, 0/0 counts as 0.
    """
    right, actual, predicted = np.diag(matrix), matrix.sum(axis=1), matrix.sum(axis=0)
    scores = {
        "precision": _share(right, predicted),
        "recall": _share(right, actual),
        "f1": _share(2 * right, actual + predicted),
    }
    total = actual.sum()
    return {
        "accuracy": ratio(right.sum(), total),
        **{f"{name}_weighted": ratio(dot(score, actual), total) for name, score in scores.items()},
        "per_class": [
            {
                "class": str(label),
                **{name: float(score[i]) if total else None for name, score in scores.items()},
                "support": count(actual[i]),
            }
            for i, label in enumerate(classes)
        ],
    }


def _share(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
