"""The report of a run, as one HTML file that needs nothing else."""

from dataclasses import dataclass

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


def render_report(results: Results) -> str:
    """The page for the content of metrics.json. Sections that are absent are left out."""
    judged, task = Judged.of_results(results), results["task"]
    metrics, spend = judged.metrics, results.get("spend")
    curves, learned = (judged.scored and results.get("curves")) or {}, results.get("learned") or {}
    important = sorted(learned.get("columns", []), key=lambda column: -column["importance"])
    return render(
        "report.html",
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
        bars=[(c["name"], c["importance"]) for c in important[:MOST_BARS] if c["importance"] > 0],
        values=[tables.values(learned, task, raising) for raising in (True, False)],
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
        settings=list(tables.flattened(results.get("settings") or {})),
    )


def _matrices(judged: Judged) -> list[ConfusionMatrix]:
    def matrix(title: str, classes: list[str], counts: list[list[float]]) -> ConfusionMatrix:
        return ConfusionMatrix(
            title, classes, [[(n, ratio(n, sum(row))) for n in row] for row in counts]
        )

    metrics = judged.metrics
    if judged.task == "multiclass" and 0 < len(metrics.get("classes", [])) <= MOST_CLASSES:
        return [matrix("Confusion matrix", metrics["classes"], metrics["confusion"])]
    return [
        matrix(
            f"Confusion matrix at {number(at['threshold'])}",
            ["No click", "Click"],
            [[at["confusion"][cell] for cell in row] for row in (("tn", "fp"), ("fn", "tp"))],
        )
        for at in metrics.get("thresholds", [])[:MOST_MATRICES]
    ]


def _training(training: Section) -> list[tuple[str, str]]:
    counts = {"rows_seen": "Rows trained on", "epochs": "Epochs", "passes": "Passes"}
    facts = [(name, number(training[key])) for key, name in counts.items() if training.get(key)]
    if line := training.get("calibration"):
        facts.append(("Calibration", f"slope {score(line[0])}, shift {signed(line[1])}"))
    if training.get("refit"):
        facts.append(("Refit", "also learned from the held-out rows, after they were scored"))
    return facts
