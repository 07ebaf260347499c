"""Labelling impressions from a log of clicks, and counting how well the two match."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.logs.derived.clicks import ClickLog, clicks_for, hash_keys, seconds
from ctr_dask.logs.derived.pieces import OWN
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.schema import Column
from ctr_dask.settings.clicks import ClickSettings

TIME = OWN + "time"
MOST_REPEATS = 0.05  # of the clicks, that may label a second impression
# So many impressions may lie outside the clicks' times: a share, and the clicks they should have.
MOST_UNCOVERED, FEWEST_MISSED = 0.02, 30
ALLOW = "If this is as it should be, go ahead with --set clicks.mismatch=allow."


class Tally(NamedTuple):
    """Of some impressions: the places of the clicks that they match, and their times' range."""

    rows: int
    matched: np.ndarray
    late: int = 0
    recent: int = 0
    uncovered: int = 0
    first: float = math.nan
    last: float = math.nan


@dataclass(frozen=True)
class Join:
    """Makes the column `label` from the clicks with this `token`.

    `keys` are the stored columns to match by, and `time` is the impressions' time and its source.
    """

    token: str
    label: str
    keys: tuple[str, ...]
    time: tuple[Column, str] | None
    window: float | None

    def reading(self, wanted: Reading) -> Reading:
        reading = wanted.only(c.name for c in wanted.schema.columns if c.name != self.label)
        for key in self.keys:
            reading = reading.adding(Column(OWN + key, "id"), key)
        if self.time and self.time[0] not in reading.schema.columns:
            column, source = self.time
            reading = reading.adding(Column(TIME, "time", column.time_format), source)
        return reading

    def rows(self, table: pa.Table, tally: list[object]) -> Iterator[pa.Table]:
        clicks = clicks_for(self.token)
        places = clicks.find(hash_keys([table[OWN + key] for key in self.keys]))
        clicked = places >= 0
        found, recent = Tally(len(table), places[clicked]), None
        if self.time and len(table):
            shown = self._shown(table)
            (start, end), first, last = clicks.span, np.fmin.reduce(shown), np.fmax.reduce(shown)
            early = shown + (self.window or 0) < start
            uncovered = early if self.window is not None else early | (shown > end)
            found = found._replace(uncovered=int(uncovered.sum()), first=first, last=last)
            if self.window is not None:
                late = clicks.times[found.matched] - shown[clicked] > self.window
                recent = self.too_recent(table)
                found = found._replace(late=int(late.sum()), recent=int(recent.sum()))
                clicked[clicked] = ~late
        tally.append(found)
        table = table.append_column(self.label, pa.array(clicked.view(np.int8)))
        yield table.filter(~recent) if recent is not None and found.recent else table

    def too_recent(self, table: pa.Table) -> np.ndarray:
        """Which impressions may have had a click after the log of clicks ends."""
        return self._shown(table) + (self.window or 0) > clicks_for(self.token).span[1]

    def _shown(self, table: pa.Table) -> np.ndarray:
        assert self.time
        return seconds(table[TIME if TIME in table.column_names else self.time[0].name])

    def copies(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        return {self.label: table[self.label]}

    def finish(self, piece: str, tally: list[object]) -> None:
        clicks_for(self.token).tallies[piece] = tally


@dataclass(frozen=True)
class Matching:
    """How a log of clicks matched the impressions.

    Attributes
    ----------
    clicks
        Its distinct keys.
    unmatched, late
        Those that belong to no impression, and those that came after the window.
    outside
        Those of the unmatched that lie outside the impressions' times, as another day's do.
    too_recent
        Impressions that were left out, since the log of clicks ends within their window.
    """

    clicks: int
    unmatched: int
    outside: int
    late: int
    too_recent: int

    def describe(self) -> str:
        parts = [f"Of {self.clicks:,} distinct clicks, {self.unmatched:,} matched no impression"]
        parts[0] += f" ({self.outside:,} are from other times)" * bool(self.outside)
        parts += [f"{self.late:,} came after the window"] * bool(self.late)
        recent = (
            f" {self.too_recent:,} impressions were left out as too recent: the log of clicks "
            "ends within their window."
        )
        return " and ".join(parts) + "." + recent * bool(self.too_recent)


def judge_matching(
    log: ClickLog, tallies: Sequence[Any], settings: ClickSettings, partial: bool
) -> Matching:
    """Sum the `tallies` of all impressions, or of the first if `partial`, and stop at a misfit."""
    clicks, on = log.clicks, " and ".join(settings.on)
    places = np.concatenate([np.empty(0, np.int32), *(each.matched for each in tallies)])
    matched = np.bincount(places, minlength=len(clicks.keys)) > 0
    rows, late, recent, uncovered = (
        sum(getattr(each, name) for each in tallies)
        for name in ("rows", "late", "recent", "uncovered")
    )
    # The clicks of other days are not meant to match.
    first = np.fmin.reduce([math.nan, *(each.first for each in tallies)])
    last = np.fmax.reduce([math.nan, *(each.last for each in tallies)])
    due = matched | ~((clicks.times < first) | (clicks.times > last))
    found = Matching(len(matched), int((~matched).sum()), int((~due).sum()), late, recent)
    if rows and recent == rows:
        raise InputError(
            f"All {rows:,} impressions are too recent: {log.name} ends within clicks.window of "
            "each. Add later clicks, or shorten the window."
        )
    if settings.mismatch == "allow":
        return found
    hits = int(matched.sum())
    if not hits or (2 * hits < due.sum() and not partial):
        raise InputError(
            f"{log.name}: {found.unmatched:,} of {found.clicks:,} clicks match no impression by "
            f"{on}. Check that the logs are of the same days and write their keys alike. {ALLOW}"
        )
    if len(places) - hits > max(MOST_REPEATS * hits, 3):
        raise InputError(
            f"{hits:,} clicks would label {len(places):,} impressions, as {on} is not one "
            f"impression's alone. Add a column that is in both logs: --on {on},NAME. {ALLOW}"
        )
    missed = uncovered * hits / max(rows - uncovered, 1)
    if uncovered > MOST_UNCOVERED * rows and missed > FEWEST_MISSED:
        start, end = (np.datetime64(int(moment), "s") for moment in clicks.span)
        raise InputError(
            f"{log.name} runs from {start} to {end}, and {uncovered:,} of {rows:,} impressions "
            f"lie outside that, so they would all pass for non-clicks. Add their clicks. {ALLOW}"
        )
    return found
