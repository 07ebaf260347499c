"""A backtest's verdict, tables and plots over time, for the page and the terminal."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rich.console import Console

from ctr_dask.metrics.results import Section
from ctr_dask.metrics.sums import ratio
from ctr_dask.report import tables
from ctr_dask.report.chart import Axis, Chart, Series, chart
from ctr_dask.report.formats import UNDEFINED, number, percent, score, seconds, signed, times, token
from ctr_dask.report.layout import render
from ctr_dask.report.tables import TextTable
from ctr_dask.report.terminal import print_notes, print_tables, print_verdict
from ctr_dask.report.verdict import Judged, Verdict, verdict

MOST_PERIODS_SHOWN, MOST_PARTS, MOST_PLOTTED = 60, 12, 3


def print_backtest(results: Section) -> None:
    console = Console()
    print_verdict(console, _verdict(results))
    shown = _periods(results, 31), _new_values(results), _groups(results)
    print_tables(console, [*shown, _shifts(results)])
    print_notes(console, results["notes"])


def render_backtest(results: Section) -> str:
    """The page for the content of a backtest's metrics.json."""
    plots = _Plots(results["periods"], _names(results))
    new = [each["column"] for each in results["new_values"][:MOST_PLOTTED]]
    groups = results.get("by", {}).get("groups", [])[:MOST_PLOTTED]
    return render(
        "backtest.html",
        title="Backtest",
        results=results,
        verdict=_verdict(results),
        charts=[plots.gain(), plots.auc(), plots.clicks()],
        periods=_periods(results, MOST_PERIODS_SHOWN),
        staleness=plots.staleness(),
        rivals=_rivals(results),
        new_values=_new_values(results),
        new_charts=[plots.part(f"New values of {c}", "new_values", "column", c) for c in new],
        groups=_groups(results),
        group_charts=[plots.part(token(g["value"]), "by", "value", g["value"]) for g in groups],
        shifts=_shifts(results),
        pilot=tables.pilot(results["pilot"]),
        timings=[(stage, seconds(s)) for stage, s in results["timings"].items()],
        settings=list(tables.flattened(results["settings"])),
    )


def _verdict(results: Section) -> Verdict:
    periods, overall = results["periods"], results["overall"]
    judged = Judged("binary", results["label"], "", overall, results["baselines"])
    answer = verdict(judged)
    if not answer.figures:
        return answer
    gain = _gain(overall) or 0.0
    ahead = sum((_gain(each) or 0) > 0 for each in periods)
    sentences = [
        f"Each period was scored before it was learned. The model beat the constant in {ahead} of "
        f"{len(periods)}, and overall its log loss is {percent(abs(gain))} "
        f"{'lower' if gain > 0 else 'higher'}."
    ]
    if levels := [each["calibration_ratio"] for each in periods if each["calibration_ratio"]]:
        # A normal error's mean size is 0.8 deviations, and a margin is 1.96 of them.
        margins = [each["click_rate_margin"] for each in periods if each["click_rate_margin"]]
        sentences.append(
            f"It predicted from {times(min(levels))} to {times(max(levels))} a period's clicks: "
            f"off by {percent(results['level_error'])} on average, where chance alone gives "
            f"{percent(0.407 * sum(margins) / len(margins))}."
        )
    sentences += filter(None, [_on_staleness(results), _on_retraining(results)])
    level = "Level error", percent(results["level_error"]), "predicted against seen clicks"
    headline = answer.headline.replace(", and calibrated", ", and overall calibrated")
    return replace(answer, headline=headline, sentences=sentences, figures=[*answer.figures, level])


def _on_staleness(results: Section) -> str | None:
    if not (stale := results["staleness"]):
        return None
    low, high = stale["interval"]
    if low <= 0:
        return f"The first model, never updated, did {'better' if high < 0 else 'about as well'}."
    overall, slope = results["overall"], stale["log_loss_difference"]
    gain = overall["baseline_log_loss"] - overall["log_loss"]
    share = f", or {percent(slope / gain)} of the gain over the constant" if gain > slope else ""
    return f"A model that is not updated falls behind by {score(slope)} a period{share}."


def _on_retraining(results: Section) -> str | None:
    if not ((rival := results["retraining"]) and rival["interval"]):
        return None
    (low, high), gap = rival["interval"], score(abs(rival["log_loss_difference"]))
    count = sum("retrained" in each for each in results["periods"])
    where = "In the last period" if count == 1 else f"In the last {count} periods"
    if low > 0 or high < 0:
        order = "continuing beat retraining" if low > 0 else "retraining beat continuing"
        return f"{where}, {order} by {gap}."
    return f"{where}, continuing and retraining were level, to within {score(max(high, -low))}."


def _gain(figures: Section) -> float | None:
    """How far the loss is below the constant's, as a share of that."""
    loss, constant = figures["log_loss"], figures["baseline_log_loss"]
    return None if loss is None or not constant else 1 - loss / constant


def _level(figures: Section) -> float | None:
    return ratio(figures["mean_prediction"] or 0, figures["click_rate"] or 0)


def _names(results: Section) -> list[str]:
    """Each period's start, less the parts of a time that say nothing."""
    names = [str(each["start"]) for each in results["periods"]]
    for ending in (":00", "T00:00") if results["time_column"] else ():
        if all(name.endswith(ending) for name in names):
            names = [name.removesuffix(ending) for name in names]
    return [name.replace("T", " ") for name in names] if results["time_column"] else names


def _table(title: str, headings: list[str], rows: list[list[str]], note: str) -> TextTable | None:
    numeric = [False] + [True] * (len(headings) - 1)
    return TextTable(title, headings, numeric, rows, note=note) if rows else None


def _scores(title: str, what: str, named: list[tuple[str, Section]], note: str) -> TextTable | None:
    rows = [
        [
            name,
            percent(_gain(each)),
            times(_level(each)),
            score(each["roc_auc"]),
            score(each["log_loss"]),
            percent(each["click_rate"]),
            number(each["rows"]),
        ]
        for name, each in named
    ]
    headings = [what, "Gain", "Predicted / seen", "ROC AUC", "Log loss", "Click rate", "Rows"]
    return _table(title, headings, rows, note)


def _periods(results: Section, most: int) -> TextTable | None:
    named = list(zip(_names(results), results["periods"], strict=True))
    note = "Gain is how far the log loss is below that of predicting the click rate so far."
    if len(named) > most:
        note += f" These are the last {most} periods; metrics.json has all {len(named):,}."
    return _scores("Period by period", "Period", named[-most:], note)


def _new_values(results: Section) -> TextTable | None:
    named = [(each["column"], each) for each in results["new_values"]]
    title = "Rows with a value that no earlier period had"
    return _scores(title, "Column", named[:MOST_PARTS], _rest(named))


def _groups(results: Section) -> TextTable | None:
    if not (by := results.get("by")):
        return None
    named = [(token(each["value"]), each) for each in by["groups"]]
    return _scores(f"By {by['column']}", "Value", named[:MOST_PARTS], _rest(named))


def _rest(named: Sequence[Any]) -> str:
    return f"The {MOST_PARTS} largest; metrics.json has more." * (len(named) > MOST_PARTS)


def _rivals(results: Section) -> TextTable | None:
    def shown(rival: Section | None) -> str:
        if not (rival and rival["interval"]):
            return UNDEFINED
        low, high = rival["interval"]
        return signed(rival["log_loss_difference"]) + " *" * (low > 0 or high < 0)

    rows = [
        [name, shown(each.get("first_model")), shown(each.get("retrained"))]
        for name, each in zip(_names(results), results["periods"], strict=True)
        if each.keys() & {"first_model", "retrained"}
    ]
    note = "Above 0, continuing did better. A star marks more than chance explains."
    headings = ["Period", "Never updated", "Retrained"]
    return _table(
        "Log loss, less the continued model's", headings, rows[-MOST_PERIODS_SHOWN:], note
    )


def _shifts(results: Section) -> TextTable | None:
    records = [
        {"period": name, **shift}
        for name, each in zip(_names(results), results["periods"], strict=True)
        for shift in each["drift"]
        if shift["broken"]
    ]
    return tables.tabulate("Signs of a broken feed", records, ["period", "column", "finding"])


class _Plots:
    def __init__(self, periods: Sequence[Section], names: Sequence[str]) -> None:
        self.periods, self.axis = periods, Axis("Period", names=_shortened(names))

    def gain(self) -> Chart | None:
        return chart(
            "Loss against the constant",
            "How far the log loss is below that of predicting the click rate so far.",
            self.axis,
            Axis("Gain", [0], percent=True),
            self._series(_gain),
        )

    def auc(self) -> Chart | None:
        return chart(
            "ROC AUC",
            "How well clicks are ranked ahead of other rows: 0.5 is guessing.",
            self.axis,
            Axis("ROC AUC"),
            *self._band(lambda each: each["roc_auc_interval"]),
            self._series(lambda each: each["roc_auc"], "Model"),
        )

    def clicks(self) -> Chart | None:
        def by_chance(each: Section) -> list[float] | None:
            margin = each["click_rate_margin"]
            return [1 / (1 + margin), 1 / (1 - margin)] if margin and margin < 0.5 else None

        return chart(
            "Predicted against seen clicks",
            "At 1, the model expected just the clicks that came.",
            self.axis,
            Axis("Predicted / seen", [1]),
            *self._band(by_chance, "Range of chance"),
            self._series(_level, "Model"),
        )

    def staleness(self) -> Chart | None:
        def excess(each: Section) -> float:
            return each.get("first_model", {}).get("log_loss_difference", 0.0)

        if not any("first_model" in each for each in self.periods):
            return None
        return chart(
            "A model that is never updated",
            "The first model's log loss, less that of the model that goes on learning.",
            self.axis,
            Axis("Excess log loss", [0]),
            *self._band(lambda each: each.get("first_model", {}).get("interval", [0, 0])),
            self._series(excess, "First model"),
        )

    def part(self, title: str, section: str, key: str, value: str) -> Chart | None:
        """Predicted and seen click rates of one entry of each period's `section`."""

        def figure(name: str) -> Callable[[Section], float | None]:
            return lambda each: next((e[name] for e in each[section] if e[key] == value), None)

        if len(self._series(figure("click_rate")).points()) < 2:
            return None
        return chart(
            title,
            "",
            self.axis,
            Axis("Click rate", [0], percent=True),
            replace(self._series(figure("click_rate"), "Seen"), style="reference"),
            self._series(figure("mean_prediction"), "Predicted"),
        )

    def _series(self, figure: Callable[[Section], Any], name: str = "") -> Series:
        style: Any = "marked" if len(self.periods) < 40 else "line"
        return Series(range(len(self.periods)), list(map(figure, self.periods)), name, style)

    def _band(self, interval: Callable[[Section], Any], name: str = "95% interval") -> list[Series]:
        ends = zip(*(interval(each) or (None, None) for each in self.periods), strict=True)
        places = range(len(self.periods))
        return [
            Series(places, end, n, "reference") for end, n in zip(ends, (name, ""), strict=True)
        ]


def _shortened(names: Sequence[str]) -> list[str]:
    """Short enough for ticks: without a year, a date or an ending that all share."""
    for cut in (
        lambda name: name.rpartition(" "),
        lambda name: name.rpartition("/"),
        lambda name: (name[:4], name[4:5], name[5:]) if name[4:5] == "-" else ("", "", name),
    ):
        if len({cut(name)[0] for name in names}) == 1:
            names = [cut(name)[2] for name in names]
    stems = [name.partition(".")[0] for name in names]
    names = stems if len(set(stems)) == len(names) and not names[0][-1].isdigit() else names
    return [name if len(name) <= 12 else f"…{name[-11:]}" for name in names]
