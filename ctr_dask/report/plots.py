"""The charts of the report. Each is None if the results lack what it needs."""

from collections.abc import Sequence

from ctr_dask.metrics.results import Section
from ctr_dask.report.chart import Axis, Chart, Series, chart

UNIT = (0.0, 1.0)


def roc(curves: Section) -> Chart | None:
    if not (curve := curves.get("roc")):
        return None
    return chart(
        "ROC curve",
        "The further above the diagonal, the better clicks are ranked ahead of other rows.",
        Axis("Non-clicks picked", UNIT, percent=True),
        Axis("Clicks picked", UNIT, percent=True),
        Series(UNIT, UNIT, "Chance", "reference"),
        Series(curve["fpr"], curve["tpr"], "Model"),
    )


def precision_recall(curves: Section, click_rate: float | None) -> Chart | None:
    if not (curve := curves.get("precision_recall")):
        return None
    return chart(
        "Precision and recall",
        "The share of picked rows that are clicks, as more of the clicks are picked.",
        Axis("Recall", UNIT, percent=True),
        Axis("Precision", [0], percent=True),
        Series(UNIT, [click_rate] * 2, "Click rate", "reference"),
        Series(curve["recall"], curve["precision"], "Model"),
    )


def calibration(curves: Section) -> Chart | None:
    if not (curve := curves.get("calibration")):
        return None
    ends = 0, max(curve["predicted"] + curve["observed"])
    return chart(
        "Calibration",
        "Each dot is an equal slice of the rows. On the diagonal, predictions come true.",
        Axis("Predicted click rate", percent=True),
        Axis("Observed click rate", percent=True),
        Series(ends, ends, "Perfect", "reference"),
        Series(curve["predicted"], curve["observed"], "Model", "marked"),
    )


def predictions(curves: Section) -> Chart | None:
    if not (points := curves.get("points")) or not points["actual"]:
        return None
    amounts = points["actual"] + points["predicted"]
    ends = min(amounts), max(amounts)
    return chart(
        "Predicted against actual",
        f"A sample of {len(points['actual'])} rows. A perfect prediction lies on the diagonal.",
        Axis("Actual"),
        Axis("Predicted"),
        Series(ends, ends, "Perfect", "reference"),
        Series(points["actual"], points["predicted"], "Row", "cloud"),
    )


def errors(curves: Section) -> Chart | None:
    if not (points := curves.get("points")) or not points["actual"]:
        return None
    predicted = points["predicted"]
    misses = [actual - p for actual, p in zip(points["actual"], predicted, strict=True)]
    return chart(
        "Errors",
        "A bend or a funnel here is a pattern that the model misses.",
        Axis("Predicted"),
        Axis("Actual minus predicted"),
        Series([min(predicted), max(predicted)], [0, 0], "No error", "reference"),
        Series(predicted, misses, "Row", "cloud"),
    )


def profit(spend: Section | None) -> Chart | None:
    if not spend:
        return None
    curve, chosen = spend["curve"], spend["chosen"]
    return chart(
        "Profit",
        "Bidding on the likeliest clicks first. The threshold was chosen on validation rows.",
        Axis("Rows bid on", UNIT, percent=True),
        Axis("Profit"),
        Series(UNIT, [0, 0], style="reference"),
        Series(curve["bid_share"], curve["profit"], "Model"),
        Series([chosen["bid_share"]], [chosen["profit"]], "Chosen threshold", "point"),
    )


def learning_curve(steps: Sequence[Section] | None, task: str) -> Chart | None:
    if not steps or len(steps) < 2:
        return None
    rows, (name, losses) = [step["rows"] for step in steps], _losses(steps, task)
    return chart(
        "Learning curve",
        "The loss on rows that the model had not yet trained on. Lower is better.",
        Axis("Rows trained on", [0], whole=True),
        Axis(name),
        Series(rows, [step.get("baseline") for step in steps], "Baseline", "reference"),
        Series(rows, losses, "Model", "marked" if len(steps) < 20 else "line"),
    )


def epochs(steps: Sequence[Section] | None, task: str) -> Chart | None:
    if not steps or len(steps) < 2:
        return None
    name, losses = _losses(steps, task)
    return chart(
        "Epochs",
        "The loss on validation rows after each pass over the training rows.",
        Axis("Epoch", whole=True),
        Axis(name),
        Series([step["epoch"] for step in steps], losses, style="marked"),
    )


def _losses(steps: Sequence[Section], task: str) -> tuple[str, list[float | None]]:
    if "rmse" in steps[0]:
        return "RMSE", [step["rmse"] for step in steps]
    return "Loss" if task == "regression" else "Log loss", [step["log_loss"] for step in steps]
