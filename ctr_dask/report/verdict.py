"""The answer in plain words: is the model better than a constant, and can it be trusted?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ctr_dask.checks.copies import HARMLESS_SHARE
from ctr_dask.checks.learned import Overlap
from ctr_dask.logs.schema import Task
from ctr_dask.metrics.results import Evaluation, Results, Section, Shift
from ctr_dask.metrics.sums import FEWEST_OF_A_CLASS
from ctr_dask.report.formats import money, number, percent, score, span, times

ROUNDING = 1e-12  # A model that equals the baseline differs from it by about this much.
WIDEST_MARGIN = 0.25  # Beyond this, "calibrated" would say nothing.

Tone = Literal["good", "unsure", "bad"]

# By task: the constant to beat, and the loss to beat it in.
_CONTESTS = {
    "binary": ("click_rate", "always predicting the average click rate", "log_loss", "log loss"),
    "multiclass": ("class_shares", "always predicting the classes' shares", "log_loss", "log loss"),
    "regression": ("mean", "always predicting the mean", "rmse", "typical error (RMSE)"),
}


@dataclass(frozen=True)
class Judged:
    """The rows that a model is judged on. `name` is "test", "validation", "new" or ""."""

    task: Task
    label: str | None
    name: str
    metrics: Section
    baselines: Mapping[str, Section]
    drift: Sequence[Shift] = ()

    @classmethod
    def of_results(cls, results: Results) -> "Judged":
        """The test rows if there are any, or else the validation rows; `metrics` may be empty."""
        about = results["task"], results.get("label")
        for name, rows in ("test", results.get("test")), ("validation", results.get("validation")):
            if rows and rows["rows"]:
                name = "new" if (results.get("training") or {}).get("progressive") else name
                return cls(*about, name, rows, results.get("baselines") or {})
        return cls(*about, "", {}, {})

    @classmethod
    def of_evaluation(cls, found: Evaluation) -> "Judged":
        return cls(found.task, found.label, "", found, found.get("baselines") or {}, found.drift)

    @property
    def scored(self) -> bool:
        return self.metrics.get(_CONTESTS[self.task][2]) is not None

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


def verdict(judged: Judged, spend: Section | None = None) -> Verdict:
    """The verdict, whose headline names the label."""
    answer = _verdict(judged, spend)
    if broken := [shift["column"] for shift in judged.drift if shift["broken"]]:
        warning = f"These rows look like a broken feed, in {', '.join(dict.fromkeys(broken))}."
        tone: Tone = "bad" if answer.tone == "bad" else "unsure"
        answer = replace(answer, tone=tone, sentences=[warning, *answer.sentences])
    if (share := judged.metrics.get("learned_share", 0)) >= HARMLESS_SHARE:
        warning = (
            f"The model has learned {Overlap(share)}, so it looks better here than it will on new "
            "ones. Judge it on a later log."
        )
        headline = "Judged on rows that the model has learned"
        answer = replace(
            answer, tone="unsure", headline=headline, sentences=[warning, *answer.sentences]
        )
    if judged.name == "new":
        about = "These figures are of the earlier model, which then learned all of these rows."
        headline = f"Updated. Before that: {answer.headline[0].lower()}{answer.headline[1:]}"
        answer = replace(answer, headline=headline, sentences=[*answer.sentences, about])
    return replace(answer, headline=answer.headline + label_note(judged.label))


def label_note(label: str | None) -> str:
    """What a verdict ends with to name the predicted column, unless its name says nothing."""
    return f" (label: {label})" if label and label.lower() != "label" else ""


def _verdict(judged: Judged, spend: Section | None) -> Verdict:
    metrics = judged.metrics
    baseline_name, constant, loss_key, loss_name = _CONTESTS[judged.task]
    baseline = judged.baselines.get(baseline_name, {})
    loss, to_beat = metrics.get(loss_key), baseline.get(loss_key)
    if metrics and (loss is None or not metrics.get("conclusive", True)):
        return Verdict("unsure", "These rows cannot show whether the model works", [_lack(judged)])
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
    if (effective := metrics.get("effective_rows", math.inf)) < 0.9 * metrics["rows"]:
        sentences.append(f"By their weights, the effective number of rows is {effective:,.0f}.")
    if tone == "unsure" and to_beat is not None:
        sentences.append("A difference of this size could be chance.")

    if metrics.get("calibrated") is not None:
        clause, sentence = _calibration(metrics)
        sentences.append(sentence)
        if tone == "good":
            tone, headline = "good" if metrics["calibrated"] else "unsure", headline + clause
    if spend:
        sentences.append(_earnings(spend))
    if judged.name == "validation":
        sentences.append(
            "There are no test rows. The validation rows also guided training, "
            "so these figures may be a little optimistic."
        )
    return Verdict(tone, headline, sentences, _figures(judged, baseline, spend))


def _lack(judged: Judged) -> str:
    """Why the rows are no evidence."""
    metrics = judged.metrics
    effective, found = metrics["effective_rows"], f"There are only {judged.rows}"
    if not judged.scored:
        return (
            f"A few heavy rows outweigh the rest: of {judged.rows}, the effective number of rows "
            f"is {effective:,.0f}. No score is given, since it would be that of those few. "
            "Cap the weights, or judge the model on more rows."
        )
    if metrics.get("click_rate") in (0, 1):
        found = f"{'All' if metrics['click_rate'] else 'None'} of the {judged.rows} are clicks"
    elif judged.task == "binary":
        weighted = "By their weights, the" if effective < 0.9 * metrics["rows"] else "The"
        clicks = round(metrics["effective_clicks"])
        found = f"{weighted} {judged.rows} hold {clicks:,} click{'s' * (clicks != 1)}"
    needed = {
        "binary": f"{FEWEST_OF_A_CLASS} clicks and as many non-clicks",
        "multiclass": f"{FEWEST_OF_A_CLASS} rows outside the largest class",
        "regression": f"{2 * FEWEST_OF_A_CLASS} rows",
    }
    return f"{found}. A verdict needs at least {needed[judged.task]}."


def _against_baseline(loss: float, to_beat: float | None, baseline: Section) -> tuple[Tone, str]:
    if to_beat is None:
        return "unsure", "Scored, with no baseline to compare"
    # An interval of None means too few rows to tell.
    low, high = baseline.get("model_gain_interval", [to_beat - loss] * 2) or (0, 0)
    if low > ROUNDING:
        return "good", "Better than the baseline"
    if high < -ROUNDING:
        return "bad", "Worse than the baseline"
    return "unsure", "Not clearly better than the baseline"


def _calibration(metrics: Section) -> tuple[str, str]:
    """A clause for the headline, and a sentence."""
    rates = (
        f"it predicts a click rate of {percent(metrics['mean_prediction'])} "
        f"where {percent(metrics['click_rate'])} was seen"
    )
    if metrics["calibrated"]:
        margin = metrics.get("calibration_margin") or math.inf
        if margin > WIDEST_MARGIN:
            return ", with too few clicks to judge its calibration", f"On average {rates}."
        within = f"calibrated to within {math.ceil(100 * margin)}%"
        return f", and {within}", f"Its probabilities are {within} overall: {rates}."
    gap = number(100 * metrics["calibration_error"])
    return ", but not calibrated", (
        f"Its probabilities are not calibrated: {rates}, "
        f"and by decile it is off by {gap} percentage points on average."
    )


def _earnings(spend: Section) -> str:
    chosen = spend["chosen"]
    if not chosen["bids"]:
        return "At the given value, cost and budget, the chosen threshold places no bids."
    return (
        f"Bidding at a probability of {number(spend['threshold'])} or more gives a profit of "
        f"{money(chosen['profit'])}, against {money(spend['everything']['profit'])} "
        "from bidding on everything."
    )


def _figures(
    judged: Judged, baseline: Section, spend: Section | None
) -> list[tuple[str, str, str]]:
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
