"""The shapes of results, as metrics.json and `--json` hold them. docs/metrics.md has the keys."""

from collections.abc import Mapping
from html import escape
from typing import Any, Literal, Required, TypedDict, cast

from ctr_dask.logs.schema import Task

Interval = list[float] | None
ShiftKind = Literal["missing", "unseen", "constant", "scale", "swapped", "clicks"]
Section = Mapping[str, Any]  # One record of a table, or the points of a chart.

# Weights that leave fewer effective rows than this, and than this share, leave no usable figure.
FEWEST_EFFECTIVE_ROWS, LEAST_EFFECTIVE_SHARE = 100, 0.1


class Metrics(TypedDict, total=False):
    """A model's scores on some rows. Which of them there are depends on the task."""

    rows: Required[int]
    effective_rows: Required[float]
    conclusive: Required[bool]
    model_gain_interval: Interval
    # Classifiers
    log_loss: float | None
    log_loss_interval: Interval
    relative_log_loss: float | None
    accuracy: float | None
    precision_weighted: float | None
    recall_weighted: float | None
    f1_weighted: float | None
    per_class: list[Section]
    classes: list[str]
    confusion: Any  # tn, fp, fn and tp for clicks, otherwise a row for each class
    # Click models
    effective_clicks: float
    roc_auc: float | None
    roc_auc_interval: Interval
    pr_auc: float | None
    click_rate: float | None
    mean_prediction: float | None
    calibration_ratio: float | None
    calibration_error: float | None
    calibration_margin: float | None
    calibrated: bool | None
    threshold: float
    precision: float | None
    recall: float | None
    f1: float | None
    thresholds: list[Section]
    lift: list[Section]
    # Regression
    r2: float | None
    rmse: float | None
    mae: float | None
    mean_actual: float | None


class Shift(TypedDict):
    """How a column differs from the training rows. A `broken` one stops a job."""

    column: str
    kind: ShiftKind
    training: float | None
    now: float | None
    broken: bool
    finding: str


class Details(TypedDict, total=False):
    """What goes with the metrics of the rows that a model is judged on."""

    baselines: dict[str, Metrics]
    by: Section
    spend: Section


class HeldOutScores(Details, total=False):
    """What the held-out rows of a run show."""

    rows: Required[dict[str, int]]
    validation: Metrics
    test: Metrics
    curves: Section


class Results(HeldOutScores, total=False):
    """The content of metrics.json."""

    task: Required[Task]
    label: Required[str | None]
    model: Required[str]
    params: dict[str, Any]
    data: Required[str]
    logs: list[str]
    next_day: Section
    already_learned: bool
    training: Section
    learned: Section
    epochs: list[Any]
    learning_curve: list[Any]
    search: Section
    drift: list[Shift]
    columns: list[Section]
    pilot: list[Section]
    notes: list[str]
    settings: Section
    timings: dict[str, float]


class Comparison(TypedDict):
    """Two click models on the same rows. Differences are NEW minus OLD."""

    rows: int
    old: Metrics
    new: Metrics
    log_loss_difference: float | None
    log_loss_difference_interval: Interval
    roc_auc_difference: float | None
    roc_auc_difference_interval: Interval
    real: bool
    worse: bool
    miscalibrated: bool
    ship: bool
    verdict: str


class Evaluation(dict[str, Any]):
    """Metrics by name, as keys or as attributes: ``evaluation.log_loss``.

    `evaluate_predictor` gives the keys of `Metrics` and `Details`, and `compare` those of
    `Comparison`. Both add those that are declared here.
    """

    task: Task
    label: str | None
    drift: list[Shift]

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def _repr_html_(self) -> str | None:
        if "verdict" in self:
            return f"<p>{escape(self['verdict'])}</p>"
        return self.table().to_html() if "baselines" in self else None

    def table(self) -> Any:
        """The model and its baselines side by side, as a DataFrame with a row a threshold."""
        import pandas as pd

        rows = [
            {"model": name, "log_loss": result.get("log_loss"), "roc_auc": result.get("roc_auc")}
            | {k: v for k, v in at.items() if isinstance(v, float) and k != "effective_rows"}
            | (at["confusion"] if "threshold" in at else {})
            for name, result in {"model": self, **self["baselines"]}.items()
            for at in result.get("thresholds") or [result]
        ]
        table = pd.DataFrame(rows).dropna(axis=1, how="all")
        return table.set_index([name for name in ("model", "threshold") if name in table])


def as_metrics(scores: Mapping[str, Any]) -> Metrics:
    """Name the type of scores that were put together from several parts."""
    return cast(Metrics, scores)


def is_outweighed(metrics: Metrics) -> bool:
    """Whether a few heavy rows decide every score."""
    enough = min(FEWEST_EFFECTIVE_ROWS, LEAST_EFFECTIVE_SHARE * metrics["rows"])
    return metrics.get("effective_rows", enough) < enough


def bearable(metrics: Metrics) -> Metrics:
    """The metrics to report: only the counts, if a few heavy rows decide the scores."""
    if not is_outweighed(metrics):
        return metrics
    counts = "rows", "effective_rows", "effective_clicks", "threshold", "classes", "confusion"
    blank: dict[str, Any] = {"thresholds": [], "lift": [], "per_class": [], "conclusive": False}
    return as_metrics({k: v if k in counts else blank.get(k) for k, v in metrics.items()})
