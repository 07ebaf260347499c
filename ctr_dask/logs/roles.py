"""Choosing each column's role from the settings, its name and its first cells."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs import cells, labels
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.files import natural_order
from ctr_dask.logs.frames import FEATURES, find_name, listing
from ctr_dask.logs.schema import Column, Role, Schema, Task
from ctr_dask.settings.input import ColumnSettings, InputSettings

COUNTS = tuple(f"I{n}" for n in range(1, 14))
TOKENS = tuple(f"C{n}" for n in range(1, 27))
CRITEO_ROLES: list[Role] = ["number" if name in COUNTS else "category" for name in COUNTS + TOKENS]
LABEL_NAMES = ("label", "click", "clicked", "is_click", "is_clicked", "target", "y", "converted")
WEIGHT_NAMES = ("sample_weight", "row_weight", "instance_weight")
MOST_CLASSES = 1000
FEW_VALUES = 20  # Among no more numbers than this, a word is one more code.

POINTED = r"^[+-]?(0|[1-9]\d{0,2}(\.\d{3})*)$"
GROUPED = r"^[+-]?(\d+|[1-9]\d{0,2}([.,'\p{Zs}]\d{3})+)([.,]\d+)?$"
ACCOUNTED = r"^([\d.,]+-?|\([\d.,]+\))$"
NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
UNNAMED = r"(column_?|_c|f)?\d+"
ROW_ID = (
    r"id|index|idx|uuid|guid|unnamed_\d+|index_level_\d+|(row|impression|imp|request|event)_?id"
)
CODE = (
    r"c\d+|(.*_)?(id|ids|code|type|pos|zip|zipcode|postcode|cat|category|model|sku|key|hash)_?\d*"
    r"|cat_.*|(user|item|ad|site|app|campaign)id"
)
RECURRING = r"(.*_)?(user|customer|visitor|device|cookie|session|item|product|ad|ip|uid)(_.*|id)?"
TIME = r"(.*_)?(time|timestamp|ts|date|datetime|dt|hour|day|epoch|at)(_(s|ms|us|ns|utc))?"
TIME_DIGITS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("epoch_s", "%Y%m%d%H"), 13: ("epoch_ms",)}
TIME_DIGITS |= {14: ("%Y%m%d%H%M%S",), 16: ("epoch_us",), 19: ("epoch_ns",)}


def named_columns(settings: ColumnSettings) -> list[tuple[str, Role]]:
    """Each column that a setting gives a role, with that role."""
    lists: dict[Role, Sequence[str | None]] = {
        "label": [settings.label],
        "weight": [settings.weight],
        "number": settings.numbers,
        "category": [*settings.categories, *settings.multi_valued],
        "time": settings.times,
        "id": settings.ids,
        "ignored": settings.ignore,
    }
    return [(name, role) for role, names in lists.items() for name in names if name]


def is_unnamed(names: Sequence[str]) -> bool:
    """Whether columns are merely numbered, as a tool does for a file without a header."""
    return all(re.fullmatch(UNNAMED, name) for name in names)


def is_row_id(name: str) -> bool:
    return bool(re.fullmatch(ROW_ID, _words(name)))


def criteo_names(sample: pa.Table) -> list[str] | None:
    """Criteo's names for the columns, if these have its shape: an id and the label may lead."""
    if names := _criteo_names(sample):
        return names
    # A separator at the end of every line adds an empty column.
    if sample.num_columns > len(CRITEO_ROLES) and not len(_filled(sample.columns[-1])):
        names = _criteo_names(sample.remove_column(sample.num_columns - 1))
    return names and [*names, f"column_{sample.num_columns}"]


def _criteo_names(sample: pa.Table) -> list[str] | None:
    lead = sample.num_columns - len(CRITEO_ROLES)
    if lead not in (0, 1, 2) or any(cells.is_list(kind) for kind in sample.schema.types):
        return None
    top = sample[:200].columns
    counts, tokens = top[lead : lead + len(COUNTS)], top[lead + len(COUNTS) :]
    token = "^[0-9a-f]{8}$"
    if _share(_filled(_joined(counts)), r"^[+-]?[\d.,]+([eE][+-]?\d+)?$") < 0.9:
        return None
    if min(_share(_filled(part), token) for part in (_joined(tokens), tokens[0])) < 0.5:
        return None
    if _share(counts[-1], token) > 0.5 or not len(_filled(_joined(tokens))):
        return None
    labelled = lead == 2 or (lead == 1 and len(pc.unique(top[0])) < max(len(top[0]), 3))
    return [*["id"] * (lead - labelled), *["label"] * labelled, *COUNTS, *TOKENS]


def choose_decimal(sample: pa.Table, settings: InputSettings, where: str) -> str:
    """The decimal mark of the columns in `sample` that hold nothing but numbers."""
    if settings.decimal or settings.thousands in (".", ","):
        return settings.decimal or {".": ",", ",": "."}[settings.thousands or ","]
    commas, points = {}, False
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        if column.type != pa.string() or not _any(column, r"\d[.,]\d"):
            continue
        values = _filled(column)
        if _share(values, r"^[+-]?\d+(,\d+)?([eE][+-]?\d+)?$") > 0.99 and _any(values, r"\d,\d"):
            commas[name] = values.filter(pc.match_substring(values, ","))
        # 382 beside 1.382, and never 1382 or 1.38: the points may well group thousands.
        grouped = values.filter(pc.match_substring(values, "."))
        if 3 <= len(grouped) < len(values) and _share(values, POINTED) == 1:
            raise _unclear_number(where, name, grouped[0].as_py())
        points |= _share(values, cells.NUMBER) == 1
    if points or not commas:
        return "."
    if all(_share(values, r"^[+-]?[1-9]\d{0,2},\d{3}$") == 1 for values in commas.values()):
        name, values = next(iter(commas.items()))
        raise _unclear_number(where, name, values[0].as_py())
    return ","


def _unclear_number(where: str, name: str, value: str) -> InputError:
    return InputError(
        f"{where}: column {name!r} holds numbers such as {value!r}, which can be read in two "
        "ways. Name the marks with --set input.decimal=MARK and --set input.thousands=MARK; "
        f"or, if they are codes, --set columns.categories={name}."
    )


def choose_columns(
    sample: pa.Table,
    settings: ColumnSettings,
    to_numbers: Callable[[Cells], Cells],
    task: Task,
    need_label: bool,
    where: str,
) -> tuple[Column, ...]:
    """A role for each column of `sample`, which holds the log's first rows as text."""
    names = sample.column_names
    given: dict[str, Role] = {}
    for wanted, role in named_columns(settings):
        name = _require(wanted, names, where)
        # Leaving a column out is the usual remedy, so it wins over a config's other lists.
        if given.setdefault(name, role) != role:
            if role != "ignored" or given[name] == "label":
                raise InputError(
                    f"The settings make column {name!r} both {given[name]} and {role}. "
                    "Name it only once in [columns]."
                )
            given[name] = role
    kept = {_require(name, names, where) for name in settings.keep}
    separators = {_require(name, names, where): s for name, s in settings.multi_valued.items()}
    if settings.label is None:
        free = sample.drop_columns(list(given))
        if label := _find_label(free, settings, task, need_label, where):
            given[label] = "label"

    usual: dict[str, Role] = {}
    if all(find_name(name, names) for name in COUNTS + TOKENS):
        usual = dict(zip(COUNTS + TOKENS, CRITEO_ROLES, strict=True))
    elif _criteo_names(sample):
        usual = dict(zip(names[-len(CRITEO_ROLES) :], CRITEO_ROLES, strict=True))

    columns = []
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
            role = _guess(name, values, place, last, settings, to_numbers, where)
            if role == "weight" and settings.weight:
                role = "number"
            if name in kept and role not in FEATURES:
                role = "category"
        time_format = None
        if role == "time":
            time_format = _time_format(name, _filled(values), settings, where, sure=True)
        many &= role == "category"
        flag = role == "category" and not many and name not in usual and _is_flag(values)
        squashed = role == "number" and name not in usual and task != "regression"
        zero = _zero(to_numbers(values)) if squashed else 0
        columns.append(Column(name, role, time_format, many, separators.get(name), flag, zero))
    if not any(column.role in FEATURES for column in columns):
        raise InputError(
            f"{where}: none of the columns {listing(names)} is a feature. "
            "Name some with --set columns.numbers=[...] or --set columns.categories=[...]."
        )
    return tuple(columns)


def _zero(numbers: Cells) -> int:
    """The median of numbers whose logarithms float32 could hardly tell apart, or else 0."""
    low, middle, high = pc.quantile(numbers, [0.05, 0.5, 0.95]).to_pylist()
    far = middle is not None and 1e4 < abs(middle) < 2**62 and high - low < 1e-3 * abs(middle)
    return round(middle) if far else 0


def _require(name: str, names: Sequence[str], where: str) -> str:
    if found := find_name(name, names):
        return found
    raise InputError(
        f"{where} has no column {name!r}, which the settings name. "
        f"Its columns are {listing(names, 50)}."
    )


def _find_label(
    sample: pa.Table, settings: ColumnSettings, task: Task, needed: bool, where: str
) -> str | None:
    names = sample.column_names
    for usual in LABEL_NAMES:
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


def _guess(
    name: str,
    text: Cells,
    place: int,
    last: bool,
    settings: ColumnSettings,
    to_numbers: Callable[[Cells], Cells],
    where: str,
) -> Role:
    word = _words(name)
    values = _filled(text)
    if word in WEIGHT_NAMES:
        return "weight"
    if not len(values):
        # A category can take whatever comes later. No name either: a stray separator.
        return "ignored" if last and name == f"column_{place + 1}" else "category"
    distinct = len(pc.unique(values))
    unique = distinct == len(text)
    if is_row_id(name) and distinct > 0.9 * len(text):
        return "id"
    if _time_format(name, values, settings, where, sure=False):
        return "time"

    values = pc.replace_substring_regex(values, "(?i)^[+-]?inf(inity)?$", "0.5")
    numbers = to_numbers(values)
    # A rare word among many numbers is a bad row, which must not turn them into tokens.
    numeric = numbers.null_count <= (max(1, len(values) // 100) if distinct > FEW_VALUES else 0)
    whole = _share(values, r"^[+-]?\d+([.,]0)?$") > 0.99
    # Leading zeros, more digits than a float holds, or an IP address.
    coded = bool(re.fullmatch(CODE, word)) or _any(values, r"^(0\d+|\d{16,}|(\d+\.){3}\d+)$")
    if unique and numeric and whole and len(text) > 2 and (place == 0 or coded):
        steps = pc.pairwise_diff(numbers.combine_chunks())
        rising = pc.all(pc.greater(steps, 0) if len(text) >= 20 else pc.equal(steps, 1)).as_py()
        if name == "column_1" or (rising and not re.fullmatch(RECURRING, word)):
            return "id" if rising or len(text) >= 100 else "number"
    if numeric and not (coded and whole):
        return "number"
    if not numeric and _share(values, GROUPED) == 1 and not coded:
        raise _unclear_number(where, name, values.filter(numbers.is_null())[0].as_py())
    if not coded and _share(values, ACCOUNTED) == 1 and _any(values, r"[-)]$"):
        return "number"  # Negatives such as (5) are then refused, with their line.
    if unique and len(text) >= 100 and not re.fullmatch(RECURRING, word):
        return "id"
    return "category"


def _time_format(
    name: str, values: Cells, settings: ColumnSettings, where: str, sure: bool
) -> str | None:
    """How `values` are written, if they are times. With `sure`, they are known to be."""
    if not len(values):
        return settings.time_format or "iso"
    first = values[0].as_py()
    hinted = sure or re.fullmatch(TIME, _words(name))
    formats = []
    if re.match(r"\d{4}[-/]\d\d?[-/]\d\d?($|[T ]\d)", first):
        formats = ["iso"]
    elif first.isdigit() and hinted:
        formats = list(TIME_DIGITS.get(len(first), ()))
    elif re.fullmatch(r"\d{10}\.\d+", first) and hinted:
        formats = ["epoch_s"]
    elif re.fullmatch(r"(\d\d?[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9} \d\d?, )\d{4}", first):
        formats = [form for form in NAMED_MONTHS if _fits(values, form, False)][:1]
    elif date := re.fullmatch(
        r"\d\d?([./-])\d\d?\1(\d{4}|\d\d)( \d\d?:\d\d(:\d\d)?( .M)?)?", first
    ):
        mark, year, clock, seconds, noon = date.groups()
        tail = f"{mark}%Y" if len(year) == 4 else f"{mark}%y"
        if clock:
            tail += (" %I:%M" if noon else " %H:%M") + ":%S" * bool(seconds) + " %p" * bool(noon)
        if hinted or clock or len(year) == 4:
            formats = [f"%d{mark}%m{tail}", f"%m{mark}%d{tail}"][: 1 if mark == "." else 2]
    if settings.time_format and (hinted or formats):
        if _fits(values, settings.time_format, False):
            return settings.time_format
        if sure and not formats:
            return settings.time_format
    fitting = [form for form in formats if _fits(values, form, first.isdigit())]
    if len(fitting) == 1 or (fitting and first.isdigit()):
        return fitting[-1] if len(first) == 10 else fitting[0]
    if fitting or sure:
        raise InputError(
            f"{where}: cannot tell how the times in column {name!r}, such as {first!r}, are "
            f"written. Say how, as in --set columns.time_format='{[*fitting, '%d/%m/%Y'][0]}'."
        )
    return None


def with_time_format(schema: Schema, sample: pa.Table, time_format: str | None) -> Schema:
    """`schema`, reading as `time_format` those times that this log writes so."""

    def written(column: Column) -> Column:
        if not (time_format and column.role == "time" and column.name in sample.column_names):
            return column
        values = _filled(cells.to_text(sample[column.name]))
        fits = len(values) and _fits(values, time_format, False)
        return replace(column, time_format=time_format) if fits else column

    return replace(schema, columns=tuple(map(written, schema.columns)))


def _fits(values: Cells, time_format: str, recent: bool) -> bool:
    try:
        times = cells.to_times(values, time_format)
    except ValueError as error:
        raise InputError(f"columns.time_format={time_format!r} is no pattern: {error}") from None
    if 100 * times.null_count > len(times):
        return False
    years = pc.min_max(pc.year(times)).as_py()
    return not recent or 1990 <= years["min"] <= years["max"] <= 2060


def choose_classes(
    values: list[str], settings: ColumnSettings, task: Task, label: str, where: str
) -> tuple[str, ...]:
    """The classes, the click last, given the label's `values` with the commonest first."""
    spelled = {labels.spelling(value): value for value in reversed(settings.classes or values)}
    seen = list(dict.fromkeys(map(labels.spelling, settings.classes or values)))
    if task == "multiclass":
        if len(seen) > MOST_CLASSES:
            raise InputError(
                f"{where}: the label {label!r} has over {MOST_CLASSES} values. For an amount "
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
    raise InputError(
        f"{where}: the label {label!r} holds {listing(values, 5) or 'nothing'}; expected two "
        "values such as 0/1, -1/1, true/false or yes/no. Name the one that is a click with "
        "--set columns.positive=VALUE, or another column with --label NAME. For more classes "
        "use --model multinomial, and for amounts --model linear."
    )


def match_positions(schema: Schema, width: int, folders: Sequence[str], where: str) -> list[str]:
    """The names of unnamed columns: the schema's, perhaps without its label, weight or ids."""
    columns = [column for column in schema.columns if column.name not in folders]
    for absent in (
        (),
        ("label",),
        ("label", "weight"),
        ("id", "ignored"),
        ("label", "weight", "id", "ignored"),
    ):
        if len(names := [c.name for c in columns if c.role not in absent]) == width:
            return names
    raise InputError(
        f"{where} has {width} unnamed columns; expected {len(columns)}, or one fewer without the "
        f"label: {listing(column.name for column in columns)}. "
        "Add a header, or name them with --set columns.names=[...]."
    )


def _words(name: str) -> str:
    """`siteId` and `Site ID` as `site_id`."""
    return re.sub(r"[\W_]+", "_", re.sub("(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _joined(columns: list[Cells]) -> Cells:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())


def _filled(text: Cells) -> Cells:
    return pc.utf8_trim_whitespace(cells.to_text(text).filter(pc.invert(cells.is_missing(text))))


def _share(values: Cells, pattern: str) -> float:
    """The share of `values` that match; 1 if there are none."""
    return pc.mean(pc.match_substring_regex(values, pattern)).as_py() if len(values) else 1.0


def _any(values: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())


def _is_flag(text: Cells) -> bool:
    return _any(text, "(?i)^(true|false)$") and _share(text, "(?i)^(true|false|)$") == 1
