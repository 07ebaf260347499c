"""Deciding, as a log is opened, whether its impressions must be derived, and how."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.logs.classes import CLICK_NAMES, find_label
from ctr_dask.logs.derived.clicks import ClickLog, only_time, open_clicks
from ctr_dask.logs.derived.counts import Counts, clicks_among, find_trials
from ctr_dask.logs.derived.join import Join
from ctr_dask.logs.derived.pieces import Derivation, DerivedPiece
from ctr_dask.logs.frames import FEATURES, Reading
from ctr_dask.logs.log import Log
from ctr_dask.logs.names import find_name, require_name
from ctr_dask.logs.pieces import Piece
from ctr_dask.logs.roles import named_columns
from ctr_dask.logs.schema import Column, Schema, Task
from ctr_dask.logs.source import PARQUET
from ctr_dask.settings.clicks import ClickSettings, seconds_in
from ctr_dask.settings.input import ColumnSettings, InputSettings

Settings = tuple[ClickSettings, InputSettings, ColumnSettings]


@dataclass(frozen=True)
class Labelling:
    """A `label` that is no column of 0 and 1: it counts the clicks in `trials`, or else is joined.

    `stored` is the log's own name for a column of counts that a model knows as `label`.
    """

    label: str
    trials: str | None = None
    stored: str | None = None

    @classmethod
    def of(
        cls,
        sample: pa.Table,
        columns: ColumnSettings,
        clicks: ClickSettings,
        schema: Schema | None,
        task: Task,
        where: str,
    ) -> Self | None:
        joined, names = clicks.data is not None, sample.column_names
        if (joined or columns.trials) and task != "binary":
            raise InputError(f"--clicks and --trials are for click models, not a {task} model.")
        if joined != bool(clicks.on) or (clicks.window and not joined):
            raise InputError("A log of clicks needs both --clicks DATA and --on COLUMN.")
        if joined and columns.trials:
            raise InputError("Rows of counts have their clicks. Give --trials or --clicks.")
        if joined:
            label = schema.label if schema else columns.label
            own = [label] if label else CLICK_NAMES
            name = next(filter(None, (find_name(usual, names) for usual in own)), None)
            if name and not schema:
                raise InputError(
                    f"{where} has a column {name!r} already. Leave out --clicks to use it, or "
                    f"give the joined label another name: --label NAME --set columns.ignore={name}."
                )
            return cls(label or "click")
        plain = columns.weight or columns.classes or columns.positive
        if task != "binary" or (plain and not columns.trials):
            return None
        return cls._of_counts(sample, columns, schema, where)

    @classmethod
    def _of_counts(
        cls, sample: pa.Table, columns: ColumnSettings, schema: Schema | None, where: str
    ) -> Self | None:
        names = sample.column_names
        label = find_name(schema.label, names) if schema and schema.label else None
        if not label and columns.label:
            label = find_name(columns.label, names)
        elif not label:
            label = find_label(sample, columns, "binary", False, where) or clicks_among(names)
        known = [c.name for c in schema.columns if c.trials] if schema else []
        trials = columns.trials and require_name(columns.trials, names, where)
        trials = trials or next((name for name in known if name in names), None)
        if not trials:
            taken = [name for name, role in named_columns(columns) if role != "label"]
            taken += schema.named(*FEATURES, "weight", "ignored") if schema else columns.keep
            trials = find_trials(sample, label, taken)
        if not (trials and label):
            if columns.trials and not schema:
                raise InputError(f"{where}: name the column of clicks too, with --label NAME.")
            return None
        if columns.weight or label == trials:
            raise InputError(f"{where}: the trials, {trials!r}, go with no other role or weight.")
        return cls(schema.label if schema and schema.label else label, trials, label)

    def named(self, columns: ColumnSettings) -> ColumnSettings:
        """`columns` with the roles of those that are stored. Trials become the rows' weights."""
        roles = {"label": self.stored, "weight": self.trials or columns.weight, "trials": None}
        return columns.model_copy(update=roles)

    def marked(self, schema: Schema) -> Schema:
        """`schema`, which has the stored columns, as the impressions have it."""
        columns = [replace(c, trials=c.name == self.trials) for c in schema.columns]
        joined = [] if self.trials else [Column(self.label, "label")]
        return replace(schema, columns=(*columns, *joined))

    def applied(
        self, log: Log, sources: Mapping[str, str], copied: Reading, settings: Settings
    ) -> Log:
        """The log of the impressions.

        Parameters
        ----------
        sources
            For each column's name, the one that it is stored under.
        copied
            Reads all stored columns as text, for a split, which is written as Parquet.
        """
        names = {stored: name for name, stored in sources.items()}
        columns = tuple(replace(c, name=names[c.name]) for c in copied.schema.columns)
        copied = replace(copied, schema=Schema(columns))
        derivation: Derivation
        if self.trials and self.stored:
            derivation = counts = self._counts(log, (sources[self.stored], sources[self.trials]))
            log, growth = replace(log, counts=counts), counts.growth
        else:
            clicks = open_clicks(*settings)
            derivation = self._join(log, clicks, sources, settings[0])
            log, growth = replace(log, clicks=clicks), 1.0
        pieces: list[Piece] = [
            DerivedPiece(
                size=piece.size,
                estimated_rows=round(piece.estimated_rows * growth),
                streamed=piece.streamed or log.counts is not None,
                inner=piece,
                derivation=derivation,
                copying=copied,
            )
            for piece in log.pieces
        ]
        return replace(log, pieces=pieces, copies=PARQUET, suffix=".parquet")

    def _counts(self, log: Log, sources: tuple[str, str]) -> Counts:
        # A model that knows no trials would pass over the weights, so it gets every impression.
        weight = next((column.name for column in log.schema.columns if column.trials), None)
        counts = Counts.of(log.reading, sources, (self.label, weight or self.trials or ""))
        return counts.sized(log.pieces, weight is not None, log.name)

    def _join(
        self, log: Log, clicks: ClickLog, sources: Mapping[str, str], settings: ClickSettings
    ) -> Join:
        def stored(name: str) -> str:
            return sources[require_name(name, [n for n in sources if n != self.label], log.name)]

        keys = tuple(stored(key.partition("=")[0]) for key in settings.on)
        times = [column for column in log.columns if column.role == "time"]
        if chosen := settings.impression_time:
            times = [column for column in times if stored(column.name) == stored(chosen)]
        time = only_time(times, settings, "impression_time", log.name) if clicks.timed else None
        window = seconds_in(settings.window) if settings.window else None
        timing = (time, stored(time.name)) if time else None
        return Join(clicks.clicks.token, self.label, keys, timing, window)
