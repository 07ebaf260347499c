"""Choosing the label's column and its classes."""

import re

import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.logs import cells, labels
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.faults import IF_COUNTS
from ctr_dask.logs.files import natural_order
from ctr_dask.logs.names import find_name, is_unnamed, listing, words
from ctr_dask.logs.schema import Task
from ctr_dask.settings.input import ColumnSettings

CLICK_NAMES = ("label", "click", "clicked", "is_click", "is_clicked", "clk")
LABEL_NAMES = (*CLICK_NAMES, "target", "y", "converted")
CLICKS = r"(n_|num_|total_)?clicks|clicks?_(count|cnt)|clk"
MOST_CLASSES = 1000


def find_label(
    sample: pa.Table, settings: ColumnSettings, task: Task, needed: bool, where: str
) -> str | None:
    names = sample.column_names
    # Such a column may be a user's history, so a plainer name wins. But nothing is guessed past it.
    clicks = next((name for name in names if re.fullmatch(CLICKS, words(name))), None)
    for usual in LABEL_NAMES:
        if clicks and usual == "converted":
            return clicks if needed else None
        name = find_name(usual, names)
        # `y` and `target` are also a coordinate and a link.
        if name and (usual not in ("y", "target") or task != "binary" or _few(sample[name])):
            return name
    if not needed:
        return None
    pairs = []
    for name in names if task == "binary" else ():
        values = set(map(labels.spelling, labels.commonest(sample[name])[:4]))
        if settings.positive is not None:
            fits = len(values) <= 2 and labels.spelling(settings.positive) in values
        else:
            fits = len(values) <= 2 and labels.usual_pair(values) is not None
        if fits:
            pairs.append(name)
    if len(pairs) == 1 or (pairs and pairs[0] == names[0] and is_unnamed(names)):
        return pairs[0]
    hint = f"It could be {listing(pairs)}" if pairs else f"The columns are {listing(names, 50)}"
    raise InputError(f"{where}: cannot tell which column is the label. {hint}. Use --label NAME.")


def _few(values: Cells) -> bool:
    return len(labels.commonest(values)) <= 3


def choose_classes(
    values: list[str], settings: ColumnSettings, task: Task, label: str, where: str
) -> tuple[str, ...]:
    """The classes, the click last, given the label's `values` with the commonest first."""
    spelled = {labels.spelling(value): value for value in reversed(settings.classes or values)}
    seen = list(dict.fromkeys(map(labels.spelling, settings.classes or values)))
    if task == "multiclass":
        if len(seen) > MOST_CLASSES:
            raise InputError(
                f"{where}: the label {label!r} has over {MOST_CLASSES} values. For regression "
                "use --model linear, or name another column with --label NAME."
            )
        found = [value if value.lstrip("-").isdigit() else spelled[value] for value in seen]
        return settings.classes or tuple(sorted(found, key=natural_order))
    usual = labels.usual_pair(value for value in seen if value not in cells.MISSING)
    if settings.positive is not None:
        click = labels.spelling(settings.positive)
        if usual and click in labels.YES:
            return usual
        if usual and (click in labels.NO or click == usual[0]):
            return usual[::-1]
        others = [spelled[value] for value in seen if value != click]
        if others and (click in seen or len(others) == 1):
            return others[0], spelled.get(click, settings.positive)
    elif len(settings.classes) == 2:
        return settings.classes
    elif usual:
        return usual
    elif seen[:1] == ["0"] and len(seen) == 2 and not seen[1].isdigit():
        return "0", "1"  # The other value is a bad row, which will be reported with its line.
    elif len(seen) > 2 and all(value.isdigit() for value in seen):
        raise InputError(
            f"{where}: the label {label!r} holds {listing(values, 5)}. {IF_COUNTS} If they are "
            "classes, use --model multinomial."
        )
    raise InputError(
        f"{where}: the label {label!r} holds {listing(values, 5) or 'nothing'}; expected two "
        "values such as 0/1, -1/1, true/false or yes/no. Name the one that is a click with "
        "--set columns.positive=VALUE, or another column with --label NAME. For more classes "
        "use --model multinomial, and for regression --model linear."
    )
