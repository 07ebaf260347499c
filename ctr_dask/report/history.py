"""A folder's versions in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from ctr_dask.metrics.results import Section
from ctr_dask.report.formats import UNDEFINED, number, score, times
from ctr_dask.report.tables import TextTable
from ctr_dask.report.terminal import print_tables

MOST_VERSIONS = 30


def print_history(versions: Sequence[Section]) -> None:
    shown = [each for n, each in enumerate(versions[::-1]) if n < MOST_VERSIONS or each["path"]]
    shown.reverse()
    headings = [
        "Version",
        "Saved (UTC)",
        "Learned",
        "Rows",
        "Log loss",
        "ROC AUC",
        "Level",
    ]
    note = "The scores are each version's on the next log, before that was learned. "
    note += "Level is predicted over seen clicks."
    if not all(each["path"] for each in shown):
        note += " Versions in brackets are no longer kept."
    if len(shown) < len(versions):
        note += f" --json lists all {len(versions):,}."
    current = next((n for n, each in enumerate(shown) if each["current"]), None)
    numeric = [False] * 3 + [True] * 4
    table = TextTable(
        "Versions (* is current)", headings, numeric, list(map(_row, shown)), current, note
    )
    print_tables(Console(), [table])


def _row(version: Section) -> list[str]:
    name, logs, scores = str(version["version"]), version["logs"], version["next_day"] or {}
    learned = ", ".join(logs) if len(logs) < 3 else f"{logs[0]} to {logs[-1]} ({len(logs)})"
    if base := version["continues"]:
        learned = f"+ {learned}" if base == version["version"] - 1 else f"{base} + {learned}"
    return [
        f"{name} *" if version["current"] else name if version["path"] else f"({name})",
        version["saved"][:16].replace("T", " "),
        learned or UNDEFINED,
        number(version["rows"]),
        score(scores.get("log_loss")),
        score(scores.get("roc_auc")),
        times(scores.get("calibration_ratio")),
    ]
