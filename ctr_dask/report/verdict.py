"""The answer in plain words: is the model better than a constant, and can it be trusted?"""

import math
from dataclasses import dataclass, field
from typing import Literal

from ctr_dask.metrics.sums import Result
from ctr_dask.report.formats import money, number, percent, score, span, times

ROUNDING = 1e-12  # A model that equals the baseline differs from it by about this much.

Tone = Literal["good", "unsure", "bad"]

# By task: the constant to beat, and the loss to beat it in.
_CONTESTS = {
    "binary": ("click_rate", "always predicting the average click rate", "log_loss", "log loss"),
    "multiclass": ("class_shares", "always predicting the classes' shares", "log_loss", "log loss"),
    "regression": ("mean", "always predicting the mean", "rmse", "typical error (RMSE)"),
}


@dataclass(frozen=True)
class Judged:
    """The rows that a model is judged on. `name` is "test", "validation" or, for others, ""."""

    task: str
    name: str
    metrics: Result
    baselines: Result

    @classmethod
    def of_results(cls, results: Result) -> "Judged":
        """The test rows if there are any, or else the validation rows; `metrics` may be empty."""
        for name in ("test", "validation"):
            if (metrics := results.get(name)) and metrics.get("rows", 1):
                return cls(results["task"], name, metrics, results.get("baselines") or {})
        return cls(results["task"], "", {}, {})

    @classmethod
    def of_evaluation(cls, evaluation: Result) -> "Judged":
        task = "regression" if "rmse" in evaluation else "binary"
        task = "multiclass" if "classes" in evaluation and "roc_auc" not in evaluation else task
        return cls(task, "", evaluation, evaluation.get("baselines") or {})

    @property
    def rows(self) -> str:
        """Such as "1,500 test rows"."""
        return " ".join(filter(None, [number(self.metrics.get("rows")), self.name, "rows"]))


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    sentences: list[str]
    figures: list[tuple[str, str, str]] = field(default_factory=list)  # name, value, remark


def verdict(judged: Judged, spend: Result | None = None) -> Verdict:
    metrics = judged.metrics
    baseline_name, constant, loss_key, loss_name = _CONTESTS[judged.task]
    baseline = judged.baselines.get(baseline_name, {})
    loss, to_beat = metrics.get(loss_key), baseline.get(loss_key)
    if loss is None:
        reason = "There were no held-out rows to score. Evaluate it on rows that it has not seen."
        return Verdict("unsure", "The model has not been judged", [reason])

    show = number if judged.task == "regression" else score
    finding = f"On {judged.rows}, its {loss_name} is {show(loss)}"
    tone, headline = _against_baseline(loss, to_beat, baseline)
    if to_beat:
        change = f"{percent(abs(1 - loss / to_beat))} {'below' if loss < to_beat else 'above'}"
        change = "the same as" if math.isclose(loss, to_beat) else change
        finding += f", {change} the {show(to_beat)} of {constant}"
    sentences = [finding + "."]
    if tone == "unsure" and to_beat is not None:
        sentences.append("A difference of this size could be chance.")

    if metrics.get("click_rate") in (0, 1):
        tone, headline = "unsure", "These rows cannot show whether the model works"
        sentences.append(f"{'All' if metrics['click_rate'] else 'None'} of them are clicks.")
    elif (calibrated := metrics.get("calibrated")) is not None:
        sentences.append(_calibration(metrics))
        if tone == "good":
            headline += ", and calibrated" if calibrated else ", but not calibrated"
            tone = "good" if calibrated else "unsure"
    if spend:
        sentences.append(_earnings(spend))
    if judged.name == "validation":
        sentences.append(
            "There are no test rows. The validation rows also guided training, "
            "so these figures may be a little optimistic."
        )
    return Verdict(tone, headline, sentences, _figures(judged, baseline, spend))


def _against_baseline(loss: float, to_beat: float | None, baseline: Result) -> tuple[Tone, str]:
    if to_beat is None:
        return "unsure", "Scored, with no baseline to compare"
    # An interval of None means too few rows to tell.
    low, high = baseline.get("model_gain_interval", [to_beat - loss] * 2) or (0, 0)
    if low > ROUNDING:
        return "good", "Better than the baseline"
    if high < -ROUNDING:
        return "bad", "Worse than the baseline"
    return "unsure", "Not clearly better than the baseline"


def _calibration(metrics: Result) -> str:
    rates = (
        f"it predicts a click rate of {percent(metrics['mean_prediction'])} "
        f"where {percent(metrics['click_rate'])} was seen"
    )
    if metrics["calibrated"]:
        return f"Its probabilities are calibrated as far as these rows can tell: {rates}."
    gap = number(100 * metrics["calibration_error"])
    return (
        f"Its probabilities are not calibrated: {rates}, "
        f"and by decile it is off by {gap} percentage points on average."
    )


def _earnings(spend: Result) -> str:
    chosen = spend["chosen"]
    if not chosen["bids"]:
        return "At the given value, cost and budget, the chosen threshold places no bids."
    return (
        f"Bidding at a probability of {number(spend['threshold'])} or more gives a profit of "
        f"{money(chosen['profit'])}, against {money(spend['everything']['profit'])} "
        "from bidding on everything."
    )


def _figures(judged: Judged, baseline: Result, spend: Result | None) -> list[tuple[str, str, str]]:
    metrics = judged.metrics
    if judged.task == "regression":
        return [
            ("R²", score(metrics["r2"]), "1 is perfect, 0 is the mean"),
            ("RMSE", number(metrics["rmse"]), f"baseline {number(baseline.get('rmse'))}"),
            ("Mean absolute error", number(metrics["mae"]), "in the label's own unit"),
        ]
    figures = [
        ("Log loss", score(metrics["log_loss"]), f"95%: {span(metrics.get('log_loss_interval'))}")
    ]
    if judged.task == "multiclass":
        return figures + [
            (name, percent(metrics[key]), f"baseline {percent(baseline.get(key))}")
            for name, key in (("Accuracy", "accuracy"), ("Weighted F1", "f1_weighted"))
        ]
    if metrics.get("roc_auc") is not None:
        interval = f"95%: {span(metrics['roc_auc_interval'])}"
        figures.append(("ROC AUC", score(metrics["roc_auc"]), interval))
        figures.append(("Best tenth", times(metrics["lift"][0]["lift"]), "the average click rate"))
    if spend:
        chosen = spend["chosen"]
        figures.append(("Profit", money(chosen["profit"]), f"ROI {times(chosen['roi'])}"))
    return figures
