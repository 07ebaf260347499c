"""Choosing each column's role from the settings, its name and its first cells."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs import cells
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.classes import find_label
from ctr_dask.logs.criteo import COUNTS, CRITEO_ROLES, TOKENS, exact_criteo_names
from ctr_dask.logs.frames import FEATURES
from ctr_dask.logs.marks import unclear_number
from ctr_dask.logs.names import (
    find_name,
    is_unnamed,
    listing,
    require_name,
    words,
)
from ctr_dask.logs.nested import is_within
from ctr_dask.logs.samples import any_match, filled, share
from ctr_dask.logs.schema import Column, Role, Task
from ctr_dask.logs.times import (
    choose_time_format,
)
from ctr_dask.settings.input import ColumnSettings

WEIGHT_NAMES = ("sample_weight", "row_weight", "instance_weight")
FEW_VALUES = 20  # Among no more numbers than this, a word is one more code.
GROUPED = r"^[+-]?(\d+|[1-9]\d{0,2}([.,'\p{Zs}]\d{3})+)([.,]\d+)?$"
ACCOUNTED = r"^([\d.,]+-?|\([\d.,]+\))$"
WHOLE = r"^[+-]?(\d+([.,]0+)?|\d(\.\d+)?e\+(1[5-9]|[2-9]\d))$"
# Leading zeros, more digits than a float holds, or an IP address.
WRITTEN_AS_CODE = r"^(0\d+|\d{16,}|(\d+\.){3}\d+)$"
ROW_ID = (
    r"id|index|idx|uuid|guid|unnamed_\d+|index_level_\d+|(row|impression|imp|request|event)_?id"
)
CODE = (
    r"c\d+|(.*_)?(id|ids|code|type|pos|zip|zipcode|postcode|cat|category|model|sku|key|hash)_?\d*"
    r"|cat_.*|(user|item|ad|site|app|campaign)id"
)
RECURRING = r"(.*_)?(user|customer|visitor|device|cookie|session|item|product|ad|ip|uid)(_.*|id)?"


def named_columns(settings: ColumnSettings) -> list[tuple[str, Role]]:
    """Each column that a setting gives a role, with that role."""
    lists: dict[Role, Sequence[str | None]] = {
        "label": [settings.label],
        "weight": [settings.weight, settings.trials],
        "number": settings.numbers,
        "category": [*settings.categories, *settings.multi_valued, *settings.urls],
        "time": settings.times,
        "id": settings.ids,
        "ignored": settings.ignore,
    }
    return [(name, role) for role, names in lists.items() for name in names if name]


def completed(
    settings: ColumnSettings, names: Sequence[str], own: Mapping[str, Role]
) -> ColumnSettings:
    """`settings` with the format's `own` roles, and the parts of any ignored nested column."""
    ignore = []
    for name in settings.ignore:
        parts = [part for part in names if is_within(part, name)]
        ignore += [name] * bool(find_name(name, names) or not parts) + parts
    changes: dict[str, Any] = {"ignore": tuple(ignore)}
    taken = {find_name(name, names) for name, _ in named_columns(settings)} | set(ignore)
    for name, role in () if settings.names else own.items():
        if name in taken:
            continue
        if role in ("label", "weight"):
            changes[role] = getattr(settings, role) or name
        elif settings.others == "guess" or find_name(name, settings.keep):
            setting = {"number": "numbers", "category": "categories", "id": "ids"}[role]
            changes[setting] = (*changes.get(setting, getattr(settings, setting)), name)
    return settings.model_copy(update=changes)


def is_row_id(name: str) -> bool:
    return bool(re.fullmatch(ROW_ID, words(name)))


def choose_columns(
    sample: pa.Table,
    settings: ColumnSettings,
    to_numbers: Callable[[Cells], Cells],
    task: Task,
    need_label: bool | None,
    where: str,
) -> tuple[tuple[Column, ...], list[str]]:
    """The columns of `sample`, the log's first rows as text, and those whose roles are guesses.

    If `need_label` is None, the label comes from elsewhere, and none of these is one.
    """
    names = sample.column_names

    def named(wanted: Iterable[str]) -> list[str]:
        return [require_name(name, names, where) for name in wanted]

    kept, urls, categories = named(settings.keep), named(settings.urls), named(settings.categories)
    separators = dict(
        zip(named(settings.multi_valued), settings.multi_valued.values(), strict=True)
    )
    sentinels = dict(zip(named(settings.missing), settings.missing.values(), strict=True))
    coded = set(categories).intersection(named(settings.numbers)).difference(urls, separators)
    given: dict[str, Role] = {}
    for wanted, role in named_columns(settings):
        name = require_name(wanted, names, where)
        if name in coded and role == "category":
            continue
        # Leaving a column out is the usual remedy, so it wins over a config's other lists.
        if given.setdefault(name, role) != role:
            if role != "ignored" or given[name] == "label":
                raise InputError(
                    f"The settings make column {name!r} both {given[name]} and {role}. "
                    "Name it only once in [columns]."
                )
            given[name] = role
    given |= {name: "number" for name in sentinels if name not in given}
    if settings.label is None and need_label is not None:
        free = sample.drop_columns(list(given))
        if label := find_label(free, settings, task, need_label, where):
            given[label] = "label"

    usual: dict[str, Role] = {}
    if all(find_name(name, names) for name in COUNTS + TOKENS):
        usual = dict(zip(COUNTS + TOKENS, CRITEO_ROLES, strict=True))
    elif exact_criteo_names(sample):
        usual = dict(zip(names[-len(CRITEO_ROLES) :], CRITEO_ROLES, strict=True))

    columns, guessed = [], []
    for place, name in enumerate(names):
        many = cells.is_list(sample[name].type) or name in separators
        values = cells.to_text(sample[name])
        if name in given:
            role = given[name]
        elif settings.others == "ignore" and name not in kept:
            role = "ignored"
        elif name in usual or many:
            role = usual.get(name, "category")
        else:
            last = place + 1 == len(names) and not is_unnamed(names)
            role = guess_role(name, values, place, last, settings, to_numbers, where)
            guessed.append(name)
            if role == "weight" and settings.weight:
                role = "number"
            if name in kept and role not in FEATURES:
                role = "category"
        column = Column(name, role, value_separator=separators.get(name))
        if role == "time":
            written = choose_time_format(name, filled(values), settings, where, sure=True)
            column = replace(column, time_format=written)
        elif role == "category" and name in urls and not many:
            column = replace(column, url=True, whole=name in categories)
        elif role == "category":
            flag = not many and name not in usual and _is_flag(values)
            column = replace(column, many=many, flag=flag)
        elif role == "number":
            column = replace(column, missing=sentinels.get(name, ()), coded=name in coded)
            if name not in usual and task != "regression":
                column = replace(column, zero=zero_of(to_numbers(values), column.missing))
        columns.append(column)
    if not any(column.role in FEATURES for column in columns):
        # Cells that all differ may be lists or URLs, which only the pilot can tell.
        unique = [name for name in guessed if not is_row_id(name) and name != "column_1"]
        columns = [
            replace(c, role="category") if c.role == "id" and c.name in unique else c
            for c in columns
        ]
    if not any(column.role in FEATURES for column in columns):
        raise InputError(
            f"{where}: none of the columns {listing(names)} is a feature. "
            "Name some with --set columns.numbers=[...] or --set columns.categories=[...]."
        )
    return tuple(columns), guessed


def zero_of(numbers: Cells, sentinels: tuple[float, ...] = ()) -> int:
    """The median of numbers whose logarithms float32 could hardly tell apart, or else 0."""
    numbers = numbers.filter(pc.invert(pc.is_in(numbers, pa.array(sentinels, pa.float64()))))
    low, middle, high = pc.quantile(numbers, [0.05, 0.5, 0.95]).to_pylist()
    far = middle is not None and 1e4 < abs(middle) < 2**62 and high - low < 1e-3 * abs(middle)
    return round(middle) if far else 0


def guess_role(
    name: str,
    text: Cells,
    place: int,
    last: bool,
    settings: ColumnSettings,
    to_numbers: Callable[[Cells], Cells],
    where: str,
) -> Role:
    """The role that a column's name and cells suggest. It is the log's `last`, or at `place`."""
    word = words(name)
    values = filled(text)
    if word in WEIGHT_NAMES:
        return "weight"
    if not len(values):
        # A category can take whatever comes later. No name either: a stray separator.
        return "ignored" if last and name == f"column_{place + 1}" else "category"
    distinct = len(pc.unique(values))
    unique = distinct == len(text)
    if is_row_id(name) and distinct > 0.9 * len(text):
        return "id"
    if choose_time_format(name, values, settings, where, sure=False):
        return "time"

    values = pc.replace_substring_regex(values, "(?i)^[+-]?inf(inity)?$", "0.5")
    signs = pc.unique(
        pc.extract_regex(values, r"(?P<sign>\p{Sc})").drop_null().combine_chunks().field(0)
    )
    values = cells.without_currency(values)
    numbers = to_numbers(values)
    # A rare word among many numbers is a bad row, which must not turn them into tokens.
    numeric = numbers.null_count <= (max(1, len(values) // 100) if distinct > FEW_VALUES else 0)
    whole = share(values, WHOLE) > 0.99
    coded = bool(re.fullmatch(CODE, word)) or any_match(values, WRITTEN_AS_CODE)
    if numeric and len(signs) > 1:
        raise InputError(
            f"{where}: column {name!r} holds prices in {listing(signs.to_pylist())}. Convert them "
            f"to one currency, or say how to read them: --set columns.numbers={name} drops the "
            f"signs, and --set columns.categories={name} keeps each price as a token."
        )
    if unique and numeric and whole and len(text) > 2 and (place == 0 or coded):
        steps = pc.pairwise_diff(numbers.combine_chunks())
        rising = pc.all(pc.greater(steps, 0) if len(text) >= 20 else pc.equal(steps, 1)).as_py()
        if name == "column_1" or (rising and not re.fullmatch(RECURRING, word)):
            return "id" if rising or len(text) >= 100 else "number"
    if numeric and not (coded and whole):
        return "number"
    if not numeric and share(values, GROUPED) == 1 and not coded:
        raise unclear_number(where, name, values.filter(numbers.is_null())[0].as_py())
    if not coded and share(values, ACCOUNTED) == 1 and any_match(values, r"[-)]$"):
        return "number"  # Negatives such as (5) are then refused, with their line.
    if unique and len(text) >= 100 and not re.fullmatch(RECURRING, word):
        return "id"
    return "category"


def _is_flag(text: Cells) -> bool:
    return any_match(text, "(?i)^(true|false)$") and share(text, "(?i)^(true|false|)$") == 1
