"""Results for each task, made by the real summaries from seeded predictions."""

import json

import numpy as np
import pytest

from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.groups import GroupSummary
from ctr_dask.metrics.multiclass import MulticlassSummary
from ctr_dask.metrics.regression import RegressionSummary
from ctr_dask.metrics.spend import best_threshold, spend_result

ROWS = 20_000


def common(task, model):
    return {
        "task": task,
        "label": "y",
        "model": model,
        "data": "clicks.tsv",
        "rows": {"train": 93_000, "validation": ROWS, "test": ROWS},
        "learning_curve": [
            {"rows": 3100 * i, "log_loss": 0.48 + 0.07 / i**0.6, "baseline": 0.568}
            for i in range(1, 31)
        ],
        "epochs": [{"epoch": i + 1, "log_loss": x} for i, x in enumerate([0.487, 0.483, 0.484])],
        "training": {"rows_seen": 186_000, "epochs": 2, "calibration": [0.97, -0.04]},
        "columns": [
            {"name": "price", "role": "number", "missing": 0.2, "mean": 3.38, "deviation": 9.4},
            {"name": "site", "role": "category", "missing": 0.0},
        ],
        "settings": {"seed": 0, "split": {"ratios": [70, 15, 15], "key": None}, "refit": False},
        "timings": {"read": 1.2, "train": 0.8, "judge": 0.3},
    }


def binary(name="site", value="news.example"):
    rng = np.random.default_rng(0)
    p = 1 / (1 + np.exp(1.3 - 1.2 * rng.normal(size=(2, ROWS))))
    y = rng.random(p.shape) < p
    validation = BinarySummary.of(y[0], p[0])
    threshold = best_threshold(validation, 2.0, 0.6, 500)
    test = BinarySummary.of(y[1], p[1], thresholds=(0.5, 0.2, threshold))
    groups = GroupSummary.of(rng.integers(4, size=ROWS), y[1], p[1])
    spread = {"log_loss": {"mean": 0.48, "std": 0.002}, "roc_auc": {"mean": 0.77, "std": 0.003}}
    return common("binary", "sgd") | {
        "validation": validation.result(),
        "test": test.result(),
        "baselines": test.baselines(y[0].mean()),
        "curves": test.curves(),
        "spend": spend_result(test, threshold, 2.0, 0.6, 500),
        "by": {"column": name, "groups": groups.result({0: value, 1: "shop.example", 2: ""})},
        "search": {
            "score": "log_loss",
            "candidates": [
                {
                    "rank": i + 1,
                    "model": "sgd",
                    "params": {"alpha": 10.0 ** (i - 7), "penalty": "l2"},
                    "log_loss": 0.48 + i / 100,
                    "roc_auc": 0.77 - i / 100,
                    "rows_seen": 93_000 // (1 + i // 2),
                    "dropped": i > 1,
                    "spread": spread,
                }
                for i in range(4)
            ],
        },
        "learned": {
            "columns": [
                {"name": column, "importance": share}
                for column, share in ((name, 0.5), ("device", 0.3), ("price", 0.15), ("hour", 0.05))
            ],
            "values": [
                {"column": name, "value": value, "rows": 5200, "effect": 0.7},
                {"column": "device", "value": "tablet", "rows": 900, "effect": 0.2},
                {"column": "device", "value": "", "rows": 12_000, "effect": -0.4},
            ],
        },
        "drift": [{"column": name, "broken": False, "finding": "has unseen values"}],
        "notes": [f"Column {name} has few values."],
    }


def multiclass(classes=("ignored", "clicked", "bought")):
    rng = np.random.default_rng(1)
    p = rng.dirichlet([1.5, 0.7, 0.3], ROWS)
    y = (rng.random((ROWS, 1)) > p.cumsum(axis=1)).sum(axis=1)
    test = MulticlassSummary.of(y, p)
    return common("multiclass", "multinomial") | {
        "test": test.result(classes),
        "baselines": test.baselines(p.mean(axis=0)),
    }


def regression(level=850.0):
    rng = np.random.default_rng(2)
    predicted = level + 300 * rng.normal(size=ROWS)
    test = RegressionSummary.of(predicted + 150 * rng.normal(size=ROWS), predicted, None, level)
    return common("regression", "linear") | {
        "test": test.result(),
        "baselines": test.baselines(),
        "curves": test.curves(),
        "learned": {"coefficients": [{"name": "temp", "coefficient": 1740.2}]},
    }


@pytest.fixture(scope="session")
def make_results():
    """Results of a task, as they would come back from metrics.json."""
    tasks = {"binary": binary, "multiclass": multiclass, "regression": regression}
    return lambda task, **options: json.loads(json.dumps(tasks[task](**options), allow_nan=False))
