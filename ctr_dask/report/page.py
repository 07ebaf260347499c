"""The report of a run, as one HTML file that needs nothing else."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from ctr_dask.common.outputs import BEST_FILE
from ctr_dask.metrics.results import Results, Section
from ctr_dask.metrics.sums import ratio
from ctr_dask.report import plots, tables
from ctr_dask.report.formats import number, score, seconds, signed
from ctr_dask.report.layout import render
from ctr_dask.report.verdict import Judged, verdict

TITLES = {"binary": "Click model", "multiclass": "Multiclass model", "regression": "Regression"}
MOST_CLASSES = 20
MOST_BARS = 12
MOST_MATRICES = 6


@dataclass(frozen=True)
class ConfusionMatrix:
    """A confusion matrix. Each cell is a count and its share of the actual class."""

    title: str
    classes: list[str]
    rows: list[list[tuple[float, float | None]]]
    note: str


def render_report(results: Results, brief: bool = False) -> str:
    """The page for the content of metrics.json. Sections that are absent are left out.

    A `brief` one ends after the verdict, the baselines and their plots.
    """
    judged, task = Judged.of_results(results), results["task"]
    metrics, spend = judged.metrics, results.get("spend")
    curves, learned = (judged.scored and results.get("curves")) or {}, results.get("learned") or {}
    important = sorted(learned.get("columns", []), key=lambda column: -column["importance"])
    bars = [(column["name"], column["importance"]) for column in important if column["importance"]]
    settings = dict(results.get("settings") or {})
    if results.get("search"):  # The settings name whatever the search began with.
        settings["model"] = {"name": results["model"], **(results.get("params") or {})}
    return render(
        "report.html",
        brief=brief,
        label=results.get("label"),
        winner=tables.winner(results),
        repeat=repeat_command(
            results, ["DATA" if " " in results["data"] else results["data"]], BEST_FILE
        ),
        title=f"{TITLES[task]} report",
        task=task,
        model=results["model"],
        data=results["data"],
        row_counts={name: rows for name, rows in results["rows"].items() if rows},
        verdict=verdict(judged, spend),
        notes=results.get("notes") or [],
        comparison=tables.against_baselines(judged, results.get("validation")),
        charts=[
            plots.roc(curves),
            plots.precision_recall(curves, metrics.get("click_rate")),
            plots.calibration(curves),
            plots.predictions(curves),
            plots.errors(curves),
        ],
        lift=tables.lift(metrics),
        groups=tables.groups(results.get("by")),
        thresholds=tables.thresholds(metrics),
        classes=tables.classes(metrics),
        matrices=_matrices(judged),
        spend=tables.spend(spend),
        profit=plots.profit(spend),
        bars=bars[:MOST_BARS],
        bars_note=f"The first {MOST_BARS} of {len(bars):,} columns." * (len(bars) > MOST_BARS),
        values=[tables.values(results, raising) for raising in (True, False)],
        coefficients=tables.coefficients(learned),
        progress=[
            plots.learning_curve(results.get("learning_curve"), task),
            plots.epochs(results.get("epochs"), task),
        ],
        training=[
            *_training(results.get("training") or {}),
            *tables.flattened(results.get("params") or {}),
        ],
        pilot=tables.pilot(results.get("pilot")),
        search=tables.search(results.get("search")),
        folds=tables.folds(results.get("search")),
        drift=tables.drift(results.get("drift")),
        columns=tables.columns(results.get("columns")),
        timings=[(stage, seconds(s)) for stage, s in (results.get("timings") or {}).items()],
        settings=list(tables.flattened(settings)),
    )


def render_for_notebook(results: Results) -> str:
    """The brief report in a frame of its own, which keeps its styles from the notebook's."""
    page = escape(render_report(results, brief=True))
    style = "width: 100%; height: 1060px; border: 0"
    return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'


def repeat_command(results: Results, data: Sequence[str], config: str) -> str:
    """The command that trains a search's winner alone."""
    command = "run" if results.get("test") else "train"
    return shlex.join(["ctr-dask", command, *data, "--config", config, "--out", "best"])


def _matrices(judged: Judged) -> list[ConfusionMatrix]:
    metrics = judged.metrics
    classes = [entry["class"] for entry in metrics.get("per_class", [])]

    def matrix(title: str, counts: list[list[float]]) -> ConfusionMatrix:
        rows = [[(n, ratio(n, sum(row))) for n in row] for row in counts]
        title = f"{title}: {judged.label}" if judged.label else title
        return ConfusionMatrix(title, classes, rows, tables.weighted_note(metrics))

    if judged.task == "multiclass" and 0 < len(classes) <= MOST_CLASSES:
        return [matrix("Confusion matrix", metrics["confusion"])]
    return [
        matrix(
            f"Confusion matrix at {number(at['threshold'])}",
            [[at["confusion"][cell] for cell in row] for row in (("tn", "fp"), ("fn", "tp"))],
        )
        for at in tables.picking(metrics)[:MOST_MATRICES]
    ]


def _training(training: Section) -> list[tuple[str, str]]:
    counts = {"rows_seen": "Rows trained on", "epochs": "Epochs", "passes": "Passes"}
    facts = [(name, number(training[key])) for key, name in counts.items() if training.get(key)]
    if line := training.get("calibration"):
        facts.append(("Calibration", f"slope {score(line[0])}, shift {signed(line[1])}"))
    if training.get("refit"):
        facts.append(("Refit", "also learned from the held-out rows, after they were scored"))
    return facts
