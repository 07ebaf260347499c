"""Results in the terminal. Nothing from a log is taken as markup or as a control code."""

from collections.abc import Iterable
from typing import get_args

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctr_dask.logs.schema import Role, Schema
from ctr_dask.metrics.results import Evaluation, Results, Section
from ctr_dask.report import tables
from ctr_dask.report.formats import plain
from ctr_dask.report.verdict import Judged, Verdict, verdict

COLOURS = {"good": "green", "unsure": "yellow", "bad": "red"}
HEADING_WIDTH = 11
MOST_NAMES = 8
MOST_CANDIDATES = 12


def print_results(results: Results) -> None:
    """Print the verdict and the main tables of a run, given the content of metrics.json."""
    _print_judgement(Judged.of_results(results), results, tables.winner(results))


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the verdict and the main tables of what `evaluate_predictor` gives."""
    _print_judgement(Judged.of_evaluation(evaluation), evaluation)


def print_comparison(paired_result: Section) -> None:
    """Print the result of a `PairedSummary`."""
    console = Console()
    colour = COLOURS["good" if paired_result["ship"] else "bad"]
    console.print(_text(console, paired_result["verdict"], f"bold {colour}"))
    print_tables(
        console, [tables.comparison(paired_result), tables.drift(paired_result.get("drift"))]
    )


def print_roles(schema: Schema) -> None:
    """Print to standard error how the columns were understood, a line for each role."""
    console = Console(stderr=True)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for role in get_args(Role):
        if names := schema.named(role):
            listed = ", ".join(names)
            if len(names) > MOST_NAMES:
                listed = f"{', '.join(names[: MOST_NAMES - 2])}, ..., {names[-1]} ({len(names)})"
            grid.add_row(role, _text(console, listed))
    console.print(grid)


def print_tables(console: Console, shown: Iterable[tables.TextTable | None]) -> None:
    for table in filter(None, shown):
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for i, (heading, numeric) in enumerate(zip(table.headings, table.numeric, strict=True)):
            # Text wraps when room is short; a number is never cut in two.
            widest = max(len(cell) for cell in [*heading.split(), *(r[i] for r in table.rows)])
            grid.add_column(
                _text(console, heading),
                justify="right" if numeric else "left",
                overflow="fold",
                width=max(widest, min(len(heading), HEADING_WIDTH)) if numeric else None,
            )
        for i, row in enumerate(table.rows):
            style = "bold" if i == table.highlight else None
            grid.add_row(*(_text(console, cell) for cell in row), style=style)
        console.print()
        console.print(_text(console, table.title, "bold"), grid)
        if table.note:
            console.print(_text(console, table.note, "dim"))


def print_verdict(console: Console, answer: Verdict, more: str = "") -> None:
    console.print(_text(console, answer.headline, f"bold {COLOURS[answer.tone]}"))
    console.print(_text(console, " ".join([*answer.sentences, more]).strip()))


def print_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(_text(console, f"Note: {note}"))


def _print_judgement(judged: Judged, sections: Section, search: str = "") -> None:
    console = Console()
    print_verdict(console, verdict(judged, sections.get("spend")), search)
    print_tables(
        console,
        [
            tables.against_baselines(judged, sections.get("validation")),
            tables.thresholds(judged.metrics, counts=True),
            tables.classes(judged.metrics) if judged.task == "multiclass" else None,
            tables.pilot(sections.get("pilot")),
            tables.search(sections.get("search"), MOST_CANDIDATES),
            tables.folds(sections.get("search")),
            tables.spend(sections.get("spend")),
            tables.groups(sections.get("by")),
            tables.drift(sections.get("drift")),
        ],
    )
    print_notes(console, sections.get("notes") or [])


def _text(console: Console, content: str, style: str = "") -> Text:
    printable = plain(content).encode(console.encoding, "replace").decode(console.encoding)
    return Text(printable, style)
