"""Opening a log: finding its files, layout, columns and classes."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from pydantic import ValidationError

from ctr_dask.errors import InputError
from ctr_dask.logs import cells, labels, roles
from ctr_dask.logs.classes import CLICK_NAMES, MOST_CLASSES, choose_classes
from ctr_dask.logs.criteo import COUNTS, TOKENS, criteo_names
from ctr_dask.logs.derived.counts import may_count
from ctr_dask.logs.derived.deriving import Labelling
from ctr_dask.logs.formats import open_source
from ctr_dask.logs.frames import FEATURES, Reading, delivered
from ctr_dask.logs.log import Log
from ctr_dask.logs.marks import choose_marks
from ctr_dask.logs.names import (
    check_distinct,
    find_name,
    is_unnamed,
    match_positions,
)
from ctr_dask.logs.pieces import Piece
from ctr_dask.logs.schema import Column, Schema, Task
from ctr_dask.logs.source import Hints, Source
from ctr_dask.logs.times import with_time_format
from ctr_dask.settings.clicks import ClickSettings
from ctr_dask.settings.input import ColumnSettings, InputSettings

DEFAULT_INPUT, DEFAULT_COLUMNS, DEFAULT_CLICKS = InputSettings(), ColumnSettings(), ClickSettings()


def open_log(
    data: Any,
    input: InputSettings = DEFAULT_INPUT,
    columns: ColumnSettings = DEFAULT_COLUMNS,
    *,
    task: Task = "binary",
    schema: Schema | None = None,
    need_label: bool | None = True,
    extra: Sequence[str] = (),
    ids: bool = False,
    choosing: bool | None = None,
    clicks: ClickSettings = DEFAULT_CLICKS,
    derive: bool = True,
) -> Log:
    """Find a log's files, layout and columns, reading little but its first rows.

    Parameters
    ----------
    data : path, folder, pattern, URL, a list of those, DataFrame or Arrow table
    schema : Schema, optional
        The roles to use. Columns are matched to it and `columns` gives only their `names` and
        `time_format`.
    need_label : bool or None
        If false, the label and the weight are neither needed nor delivered. If None, they are
        delivered if the log has them.
    extra : sequence of str
        Columns to deliver whatever their role.
    ids : bool
        Also deliver those id columns that the log has.
    choosing : bool, optional
        Whether a model's columns are being chosen from this log, as they are without a `schema`.
        A key that first appears late then raises `LateKeysError`, and is not passed over.
    derive : bool
        Whether, if labels are wanted, rows of counts become impressions and `clicks` are joined.
    """
    named = [name for name, _ in roles.named_columns(columns)]
    choosing = schema is None if choosing is None else choosing
    source = open_source(data, Hints(input, columns, named, schema, choosing))
    columns = roles.completed(columns, source.names, source.roles)
    every = source.leaving_out(lambda name: True, False)
    source = _without_unused(source, columns, schema)
    sample = source.sample(input.rows)
    renamed = _rename(source, sample, columns, schema)
    sample = sample.rename_columns([renamed[name] for name in sample.column_names])
    sources = {new: old for old, new in renamed.items()}
    labelling = None
    if derive and need_label is not False:
        labelling = Labelling.of(sample, columns, clicks, schema, task, source.name)
    if labelling:
        columns = labelling.named(columns)
        sources.setdefault(labelling.label, labelling.label)

    if schema is None:
        others = [name for name, role in roles.named_columns(columns) if role != "number"]
        maybe = [name for name in sample.column_names if not find_name(name, others)]
    else:
        maybe = [name for name in schema.named("number", "label") if name in sample.column_names]
    decimal, thousands = choose_marks(sample.select(maybe), input, source.name)
    chosen, guessed = schema is None, list[str]()
    if schema is None:
        to_numbers = partial(cells.to_numbers, decimal=decimal, thousands=thousands)
        needed = None if labelling else bool(need_label)
        found, guessed = roles.choose_columns(
            sample, columns, to_numbers, task, needed, source.name
        )
        opaque = {renamed[name] for name in source.opaque}
        found = tuple(Column(c.name, "ignored") if c.name in opaque else c for c in found)
        found = tuple(replace(c, one_hot=c.many and c.name == source.one_hot) for c in found)
        schema = labelling.marked(Schema(found, task)) if labelling else Schema(found, task)

    if ids:
        present = [c.name for c in schema.columns if c.role == "id" and c.name in sources]
        unknown = sources.keys() - {column.name for column in schema.columns}
        named_so = (n for n in sources if roles.is_row_id(n) or source.roles.get(n) == "id")
        extra = [*extra, *present, *(name for name in named_so if name in unknown)]
    labelled = schema.label in sources if need_label is None else need_label
    wanted = with_time_format(delivered(schema, labelled, extra), sample, columns.time_format)
    found_as = (find_name(column.name, list(sources)) or column.name for column in wanted.columns)
    origins = tuple(sources.get(name, name) for name in found_as)
    skip, folders = input.bad_rows == "skip", source.folders + source.outer_folders
    reading = Reading(wanted, origins, decimal, thousands, skip, folders)
    replace(reading, sources=tuple(c.name for c in wanted.columns)).locate(
        list(sources), source.name
    )
    pieces = first_rows(source.pieces, input.rows, reading)

    if (label := wanted.label) and schema.task != "regression" and not labelling:
        values = labels.commonest(sample[label])
        if _needs_scan(values, schema, columns, chosen):
            values = _scan_labels(source, pieces, sources[label], values, schema.task)
        classes = schema.classes
        if chosen:
            classes = choose_classes(values, columns, task, label, source.name)
            schema = replace(schema, classes=classes)
        elif schema.task == "binary":
            classes = labels.respell(classes, values)
        reading = replace(reading, schema=replace(wanted, classes=classes))
    form = source.copies, source.suffix, frozenset(source.files), input.blocksize
    doubts = tuple(guessed), tuple(renamed[name] for name in source.declared if name in renamed)
    named = [*columns.ignore, *source.outer_folders, *(column.name for column in schema.columns)]
    strangers = () if chosen else tuple(name for name in sources if not find_name(name, named))
    log = Log(source.name, schema, pieces, reading, *form, *doubts, strangers)
    if labelling:
        copied = every.as_text([n for n in every.names + every.folders if n not in every.opaque])
        log = labelling.applied(log, sources, copied, (clicks, input, columns))
    return replace(log, pieces=_marked(log.pieces, reading, source.way))


def _without_unused(source: Source, settings: ColumnSettings, schema: Schema | None) -> Source:
    label = settings.label or find_name("label", source.names) or find_name("click", source.names)
    by_place = bool(settings.names) or is_unnamed(source.names)
    used = None
    if schema:
        used = [*schema.named(*FEATURES, "label"), *filter(None, [settings.label]), *CLICK_NAMES]
        by_place |= is_unnamed(schema.named(*FEATURES))
    elif label and settings.others == "ignore" and not by_place:
        named = [name for name, role in roles.named_columns(settings) if role != "ignored"]
        used = [label, *named, *settings.keep]

    def unused(name: str) -> bool:
        if used is None:
            return bool(find_name(name, settings.ignore))
        return not (find_name(name, used) or may_count(name))

    return source.leaving_out(unused, not by_place)


def _rename(
    source: Source, sample: pa.Table, settings: ColumnSettings, schema: Schema | None
) -> dict[str, str]:
    """The name to use for each column of the source."""
    names = list(source.names)
    if settings.names:
        if len(settings.names) != len(names):
            raise InputError(
                f"{source.name} has {len(names)} columns, but columns.names has "
                f"{len(settings.names)}. Name them all."
            )
        names = list(settings.names)
    elif is_unnamed(names):
        names = criteo_names(sample.select(names)) or names
    folders = [*source.folders, *source.outer_folders]

    usual = [*COUNTS, *TOKENS, "label"]
    if schema:
        usual = [column.name for column in schema.columns]
        features = [name for name in schema.named(*FEATURES) if name not in folders]
        matched = sum(find_name(name, names) is not None for name in features)
        # Names that count the columns shift when the label is absent, so they cannot be trusted.
        counted = is_unnamed(names) and names[0] in ("column_1", "_c0", "0")
        unrelated = not matched and (is_unnamed(features) or is_unnamed(source.names))
        if counted or unrelated:
            names = match_positions(schema, len(names), folders, source.name)
        elif other := _other_label(schema, names, settings):
            names = [schema.label or name if name == other else name for name in names]
    elif not all(find_name(name, names) for name in usual[:-1]):
        usual = []
    names += folders
    spelled = {find_name(name, names): name for name in usual if name not in names}
    names = [name if name in usual else spelled.get(name, name) for name in names]
    check_distinct(names, source.name)
    return dict(zip([*source.names, *folders], names, strict=True))


def _other_label(schema: Schema, names: list[str], settings: ColumnSettings) -> str | None:
    """What a log that lacks a model's label has instead: `click`, say, for the count `clicks`."""
    if not schema.label or find_name(schema.label, names):
        return None
    usual = CLICK_NAMES if any(column.trials for column in schema.columns) else ()
    own = [column.name for column in schema.columns]
    free = [name for name in names if not find_name(name, own)]
    wanted = [settings.label] if settings.label else usual
    return next(filter(None, (find_name(name, free) for name in wanted)), None)


def first_rows(pieces: list[Piece], rows: int | None, reading: Reading) -> list[Piece]:
    """The pieces that hold the first `rows` rows."""
    if rows is None:
        return pieces
    kept: list[Piece] = []
    for piece in pieces:
        count = piece.count(rows, reading)
        if count >= rows:
            size = min(piece.size, piece.size * rows // max(piece.estimated_rows, 1) + 1)
            return [*kept, replace(piece, limit=rows, estimated_rows=rows, size=size)]
        kept.append(replace(piece, estimated_rows=count))
        rows -= count
    return kept


def _needs_scan(values: list[str], schema: Schema, settings: ColumnSettings, chosen: bool) -> bool:
    """Whether the first rows leave the classes open, as in a log sorted by its label."""
    if chosen and settings.classes:
        return False
    if schema.task == "multiclass":
        return chosen
    seen = set(map(labels.spelling, values))
    # A non-click implies its click, but 1 may go with 0 or with -1.
    return len(seen) < 2 and ("1" in seen or not labels.usual_pair(seen))


def _scan_labels(
    source: Source, pieces: list[Piece], label: str, values: list[str], task: Task
) -> list[str]:
    """The label's values: all of them, or for a binary task enough to know both."""
    seen = Counter(values)
    for piece in reversed(pieces):
        for batch in piece.batches(source.as_text([label])):
            seen.update(labels.commonest(batch.table[label]))
            if len(set(map(labels.spelling, seen))) > (1 if task == "binary" else MOST_CLASSES):
                return list(seen)
    return list(seen)


def _marked(pieces: list[Piece], reading: Reading, way: str) -> list[Piece]:
    """The pieces with their fingerprints."""
    base = hashlib.sha256((repr(reading) + way).encode(errors="replace")).hexdigest()
    marked = []
    for piece in pieces:
        if (identity := piece.identity()) is not None:
            digest = hashlib.sha256(ascii((base, identity, piece.limit)).encode()).hexdigest()
            piece = replace(piece, fingerprint=digest[:32])
        marked.append(piece)
    return marked


def read_log(
    data: Any,
    *,
    label: str | None = None,
    rows: int | None = None,
    blocksize: int | str | None = None,
    input: InputSettings | dict[str, Any] | None = None,
    columns: ColumnSettings | dict[str, Any] | None = None,
) -> dd.DataFrame:
    """Read a log, with or without labels, as a lazy Dask DataFrame.

    Numbers are floats, categories and ids are text, and the label is 0 or 1. Empty cells are null.

    Parameters
    ----------
    data : path, folder, pattern, URL, a list of those, DataFrame or Arrow table
    label : str, optional
        The label's column, if it has none of the usual names.
    rows : int, optional
        Read only this many first rows.
    blocksize : int or str, optional
        Bytes in a partition, such as "32MiB".
    input, columns : optional
        The [input] and [columns] settings.
    """
    reading = _settings(InputSettings, input, rows=rows, blocksize=blocksize)
    meaning = _settings(ColumnSettings, columns, label=label)
    from dask.dataframe.utils import make_meta

    derive = bool(meaning.label or meaning.trials)
    frame = open_log(data, reading, meaning, need_label=None, ids=True, derive=derive).frame()
    with dask.config.set({"dataframe.convert-string": False}):
        return frame.map_partitions(_with_nulls, meta=make_meta(frame), enforce_metadata=False)


def _with_nulls(frame: pd.DataFrame) -> pd.DataFrame:
    """Empty tokens as missing values, which is how pandas' own functions expect them."""
    text = [name for name, kind in frame.dtypes.items() if kind == pd.ArrowDtype(pa.string())]
    return frame.assign(**{name: frame[name].mask(frame[name] == "") for name in text})


def _settings(kind: Any, given: Any, **options: Any) -> Any:
    values = dict(given or {}) | {key: value for key, value in options.items() if value is not None}
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(f"Setting {first['loc'][0]}: {first['msg']}.") from None
