"""Results as tables of text, for the page and the terminal alike."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctr_dask.features.design import WEEKDAYS
from ctr_dask.metrics.groups import shortened
from ctr_dask.metrics.results import Metrics, Results, Section, Shift, is_outweighed
from ctr_dask.report.formats import (
    ABOUT,
    exact,
    money,
    number,
    percent,
    score,
    setting,
    signed,
    span,
    times,
    token,
)
from ctr_dask.report.verdict import Judged

MOST_ROWS = 25
MOST_NAMES = SHORTEST_PART = 8

# Each field's heading and format. Fields that are not here hold text.
FIELDS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "log_loss": ("Log loss", score),
    "roc_auc": ("ROC AUC", score),
    "pr_auc": ("PR AUC", score),
    "accuracy": ("Accuracy", score),
    "precision": ("Precision", score),
    "recall": ("Recall", score),
    "f1": ("F1", score),
    "blended": ("In the blend", "{:.0%}".format),
    "precision_weighted": ("Weighted precision", score),
    "recall_weighted": ("Weighted recall", score),
    "f1_weighted": ("Weighted F1", score),
    "r2": ("R²", lambda r2: score(r2 and round(r2, 4) + 0.0)),
    "rmse": ("RMSE", number),
    "mae": ("MAE", number),
    "rows": ("Rows", number),
    "row_count": ("Rows", str),
    "rows_seen": ("Rows seen", number),
    "support": ("Rows", number),
    "threshold": ("Threshold", number),
    "click_rate": ("Click rate", percent),
    "mean_prediction": ("Predicted rate", percent),
    "lift": ("Lift", times),
    "clicks_captured": ("Clicks so far", percent),
    "bid_share": ("Rows bid on", percent),
    "return": ("Return", money),
    "spend": ("Spend", money),
    "profit": ("Profit", money),
    "roi": ("ROI", times),
    "effect": ("Odds", lambda effect: times(math.exp(min(effect, 30)))),
    "change": ("Effect", number),
    "coefficient": ("Coefficient", number),
    "missing": ("Missing", percent),
    "mean": ("Mean", number),
    "deviation": ("Deviation", number),
    **{cell: (cell.upper(), number) for cell in ("tn", "fp", "fn", "tp")},
}
HEADLINE_METRICS = {
    "binary": ["log_loss", "roc_auc", "pr_auc", "accuracy", "mean_prediction"],
    "multiclass": ["log_loss", "accuracy", "precision_weighted", "f1_weighted"],
    "regression": ["r2", "rmse", "mae"],
}
BASELINE_NAMES = {
    "numbers_only": "Numbers only",
    "click_rate": "Average click rate",
    "no_click": "Never a click",
    "class_shares": "Class shares",
    "mean": "Mean",
}


@dataclass(frozen=True)
class TextTable:
    """Cells of text. Columns that are `numeric` align right; row `highlight` stands out."""

    title: str
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    highlight: int | None = None
    note: str = ""

    def cut(self, most: int) -> list["TextTable"]:
        """Up to `most` shorter tables to set side by side, with the note under the last."""
        size = max(math.ceil(len(self.rows) / most), SHORTEST_PART)
        return [
            replace(
                self,
                title=f"{self.title}, continued" if start else self.title,
                rows=self.rows[start : start + size],
                note=self.note if start + size >= len(self.rows) else "",
            )
            for start in range(0, len(self.rows), size)
        ]


def tabulate(
    title: str,
    records: Sequence[Mapping[str, Any]] | None,
    fields: Sequence[str],
    highlight: int | None = None,
    note: str = "",
    limit: int = MOST_ROWS,
) -> TextTable | None:
    """A table of those `fields` that some record has, or None if there are no records."""
    if not records:
        return None
    fields = [name for name in fields if any(name in record for record in records)]
    columns = [FIELDS.get(name, (name.capitalize(), setting)) for name in fields]
    rows = [
        [show(record.get(name)) for name, (_, show) in zip(fields, columns, strict=True)]
        for record in records[:limit]
    ]
    if len(records) > limit:
        note = f"The first {limit} of {len(records):,}; the JSON results have all. {note}".strip()
    numeric = [name in FIELDS for name in fields]
    return TextTable(title, [heading for heading, _ in columns], numeric, rows, highlight, note)


def against_baselines(judged: Judged, validation: Metrics | None = None) -> TextTable | None:
    if not judged.scored:
        return None
    records = [{**judged.metrics, "": "Earlier model" if judged.name == "new" else "This model"}]
    for name in sorted(judged.baselines, key=lambda n: judged.baselines[n].get("log_loss") or 0):
        records.append({**judged.baselines[name], "": BASELINE_NAMES.get(name, name)})
    if (
        judged.name == "test"
        and validation
        and validation.get("rows")
        and not is_outweighed(validation)
    ):
        records.append({**validation, "": "This model, validation rows"})
    return tabulate(f"On {judged.rows}", records, ["", *HEADLINE_METRICS[judged.task]], 0)


def thresholds(metrics: Section, counts: bool = False) -> TextTable | None:
    records = [{**at, **at["confusion"]} for at in metrics.get("thresholds", [])]
    weighted = ["accuracy", "precision_weighted", "f1_weighted"]
    fields = ["precision", "recall", "f1", *(["tn", "fp", "fn", "tp"] if counts else weighted)]
    note = weighted_note(metrics) if counts else ""
    return tabulate("At each threshold", records, ["threshold", *fields], note=note)


def weighted_note(metrics: Section) -> str:
    """What to say under counts of rows, if weights or down-sampling have scaled them."""
    total = sum(entry["support"] for entry in metrics.get("per_class") or [])
    if not total or math.isclose(total, metrics["rows"]):
        return ""
    return f"Counts are scaled: {number(metrics['rows'])} rows stand for {number(total)}."


def picking(metrics: Section) -> list[Section]:
    """The figures at those thresholds that some row reaches, or else at the first."""
    listed = metrics.get("thresholds", [])
    return [at for at in listed if at["confusion"]["tp"] + at["confusion"]["fp"]] or listed[:1]


def classes(metrics: Section) -> TextTable | None:
    at = next(iter(picking(metrics)), metrics)
    title = f"By class, at {number(at['threshold'])}" if "threshold" in at else "By class"
    fields = ["class", "support", "precision", "recall", "f1"]
    return tabulate(title, at.get("per_class"), fields, note=weighted_note(metrics), limit=100)


def lift(metrics: Section) -> TextTable | None:
    fields = ["decile", "mean_prediction", "click_rate", "lift", "clicks_captured"]
    return tabulate("Lift by decile, best scores first", metrics.get("lift"), fields)


def spend(section: Section | None) -> TextTable | None:
    if not section:
        return None
    others = [at for at in section["thresholds"] if at["threshold"] != section["threshold"]]
    chosen = f"from {number(section['threshold'])}" if section["threshold"] <= 1 else "no bids"
    ways = [
        (f"Chosen: {chosen}", section["chosen"]),
        *((f"From {number(at['threshold'])}", at) for at in others),
        ("On everything", section["everything"]),
        ("On nothing", section["nothing"]),
    ]
    records = [{**way, "bidding": name + " *" * way["over_budget"]} for name, way in ways]
    note = (
        f"A click returns {exact(section['value'])} and an impression costs "
        f"{exact(section['cost'])}. ROI is return divided by spend."
    )
    if section["budget"] is not None:
        budget = exact(section["budget"])
        note += f" A star marks spend over the budget of {budget} per 1,000 rows offered."
    fields = ["bidding", "profit", "roi", "bid_share", "return", "spend"]
    return tabulate("Return on spend", records, fields, 0, note)


def groups(section: Section | None) -> TextTable | None:
    if not section:
        return None
    shown, notes = shortened(section["groups"], MOST_ROWS), []
    records = [{**g, "value": token(g["value"]) + " *" * (not g["complete"])} for g in shown]
    if len(shown) < len(section["groups"]):
        notes.append(f"The {len(shown) - 1} largest values; the JSON results have more.")
    if not all(group["complete"] for group in shown):
        notes.append("* The column has very many values, so some of this one's may be left out.")
    fields = ["value", "rows", "click_rate", "mean_prediction", "log_loss", "roc_auc"]
    return tabulate(f"By {section['column']}", records, fields, note=" ".join(notes))


def search(section: Section | None, limit: int = MOST_ROWS) -> TextTable | None:
    if not section:
        return None
    records = [
        {
            **candidate,
            "settings": parameters(candidate["params"]),
            "rank": f"{candidate['rank']}{' *' if candidate.get('dropped') else ''}",
        }
        for candidate in section["candidates"]
    ]
    scores = dict.fromkeys([section["score"], "log_loss", "roc_auc", "rmse", "r2"])
    shown = [name for name in scores if any(r.get(name) is not None for r in records)]
    dropped = any(record.get("dropped") for record in records[:limit])
    note = f"Scores are of {_ranked_on(section)}."
    note += " * Dropped early, and scored on what it had learned by then." * dropped
    title = f"Candidates, best first ({_heading(section['score'])})"
    fields = ["rank", "model", "settings", *shown, "rows_seen", "blended"]
    return tabulate(title, records, fields, None if "blended" in records[0] else 0, note, limit)


def winner(results: Results) -> str:
    """The search and its outcome in a sentence or two, if there was one."""
    if not (section := results.get("search")):
        return ""
    if blended := [each for each in section["candidates"] if each.get("blended")]:
        *others, last = (f"{each['model']} ({each['blended']:.0%})" for each in blended)
        return f"The model blends {', '.join(others)} and {last}, as {_ranked_on(section)} suggest."
    params = parameters(results.get("params") or {})
    return (
        f"The best of {len(section['candidates'])} candidates is {results['model']}"
        f"{f' with {params}' if params else ''}, by {_heading(section['score'])} on "
        f"{_ranked_on(section)}.{' Only it was scored on the test rows.' * ('test' in results)}"
    )


def parameters(params: Section) -> str:
    return ", ".join(f"{name}={setting(value)}" for name, value in params.items())


def _ranked_on(section: Section) -> str:
    if folds := section.get("folds"):
        return f"the training and validation rows, as the mean of {folds} folds"
    return "the validation rows"


def folds(section: Section | None) -> TextTable | None:
    """The winner's mean and spread over the folds, if it was cross-validated."""
    spread = section["candidates"][0].get("spread") if section and section["candidates"] else None
    if not spread:
        return None
    rows = [[_heading(name), score(s["mean"]), score(s["std"])] for name, s in spread.items()]
    headings = ["Metric", "Mean", "Deviation"]
    return TextTable("The winner across folds", headings, [False, True, True], rows)


def values(results: Results, raising: bool) -> TextTable | None:
    """The frequent values that raise, or that lower, the prediction most."""
    learned, task, sign = results.get("learned") or {}, results["task"], 1 if raising else -1
    days = {f"{c['name']}.weekday" for c in results.get("columns") or [] if c["role"] == "time"}
    # A coefficient is measured from another value, and the two would seem to disagree.
    named = [each["name"] for each in learned.get("coefficients", [])]
    records = []
    for entry in sorted(learned.get("values", []), key=lambda entry: -sign * entry["effect"]):
        column, value, rows = entry["column"], entry["value"], number(entry["rows"])
        if sign * entry["effect"] <= 0 or any(name.startswith(f"{column}=") for name in named):
            continue
        value = WEEKDAYS[int(value)] if column in days and value else token(value)
        rows = ABOUT + number(float(f"{entry['rows']:.2g}")) if entry.get("approximate") else rows
        records.append({**entry, "value": value, "row_count": rows, "change": entry["effect"]})
    what = "the click rate" if task == "binary" else "the prediction"
    fields = ["column", "value", "row_count", "change" if task == "regression" else "effect"]
    note = f"{ABOUT} marks a count of training rows that is estimated from a sample."
    note *= any(record.get("approximate") for record in records)
    return tabulate(
        f"Values that {'raise' if raising else 'lower'} {what} most", records, fields, note=note
    )


def coefficients(learned: Section) -> TextTable | None:
    records, fields = learned.get("coefficients") or [], ["name", "class", "coefficient"]
    note = "A value's coefficient is its difference from the column's value that is not listed."
    note *= any("=" in record["name"] for record in records)
    return tabulate("Coefficients", records, fields, note=note, limit=60)


def columns(records: Sequence[Section] | None) -> TextTable | None:
    return tabulate("Columns", records, ["name", "role", "missing", "mean", "deviation"], limit=200)


def pilot(choices: Sequence[Section] | None) -> TextTable | None:
    def shown(value: Any) -> str:
        if not isinstance(value, list) or not value:
            return setting(value)
        more = f" and {len(value) - MOST_NAMES} more" if len(value) > MOST_NAMES else ""
        return ", ".join(map(setting, value[:MOST_NAMES])) + more

    records = [{**choice, "value": shown(choice["value"])} for choice in choices or []]
    note = "These are in settings.toml. Set any of them to overrule it."
    fields = ["setting", "value", "reason"]
    return tabulate("Chosen by the pilot", records, fields, note=note, limit=200)


def drift(shifts: Sequence[Shift] | None) -> TextTable | None:
    records = [{**each, "column": each["column"] + " *" * each["broken"]} for each in shifts or []]
    note = "* A sign of a broken feed." if any(each["broken"] for each in records) else ""
    return tabulate("Shifted since training", records, ["column", "finding"], note=note)


def comparison(paired: Section) -> TextTable | None:
    records = [{**paired[side], "": side.upper()} for side in ("old", "new")]
    note = (
        f"NEW minus OLD: log loss {signed(paired['log_loss_difference'])} "
        f"(95%: {span(paired['log_loss_difference_interval'])}), "
        f"ROC AUC {signed(paired['roc_auc_difference'])} "
        f"(95%: {span(paired['roc_auc_difference_interval'])})."
    )
    fields = ["", "log_loss", "roc_auc", "pr_auc", "mean_prediction", "click_rate"]
    return tabulate(f"On {number(paired['rows'])} rows", records, fields, note=note)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings as dotted names and values, without those that are unset."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        elif value not in (None, [], ()):
            yield f"{prefix}{name}", setting(value)


def _heading(field: str) -> str:
    return FIELDS[field][0] if field in FIELDS else field.replace("_", " ").capitalize()
