"""Which rows train a model, which choose among models, and which judge the chosen one."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ctr_dask.common.jit import kernel
from ctr_dask.dataset.times import CutOffs, TimeCounts
from ctr_dask.errors import InputError
from ctr_dask.logs.names import find_name
from ctr_dask.logs.schema import Schema
from ctr_dask.settings import SplitSettings

TRAIN, VALIDATION, TEST = range(3)
PART_NAMES = ("train", "validation", "test")

# Each use of the hash has a stream of its own, so that no two are correlated.
SPLITTING, FOLDING, THINNING, ORDERING = range(4)

u64 = np.uint64


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014); a bijection."""
    value = (value ^ (value >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(27))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@kernel
def scatter(values: np.ndarray, seed: int, stream: int) -> np.ndarray:
    """A seeded 64-bit hash of each int64 value. Different values get different hashes."""
    start = _mix(_mix(u64(seed) + u64(1)) + u64(stream))
    hashes = np.empty(len(values), u64)
    for i in range(len(values)):
        hashes[i] = _mix(start + u64(values[i]) * u64(0x9E3779B97F4A7C15))
    return hashes


def among_first(hashes: np.ndarray, share: float) -> np.ndarray:
    return hashes <= u64(min(int(share * 2**64), 2**64 - 1))


@dataclass(frozen=True)
class Splitter:
    """Assigns rows to parts.

    Attributes
    ----------
    total, found
        For a split by time that names no cut-off: the log's row count, and the cut-offs that its
        times give. Without those, the last rows are held out.
    """

    settings: SplitSettings
    seed: int
    total: int = 0
    found: CutOffs | None = None

    @property
    def needs_times(self) -> bool:
        return self.settings.by == "time" and self.settings.test_after is None

    def at_times(self, times: TimeCounts) -> "Splitter":
        return replace(self, found=times.result(self.settings.ratios))

    def parts(
        self,
        positions: np.ndarray,
        keys: np.ndarray | None = None,
        moments: np.ndarray | None = None,
    ) -> np.ndarray:
        """`TRAIN`, `VALIDATION` or `TEST` for each row."""
        settings = self.settings
        train, validation, test = (ratio / sum(settings.ratios) for ratio in settings.ratios)
        if self.needs_times and self.found is None:
            held_out = positions >= round(self.total * train)
            tested = positions >= self.total - round(self.total * test)
            return np.where(tested, TEST, held_out).astype(np.uint8)
        hashes = self.hashes(positions, keys, SPLITTING)
        if moments is None or settings.by == "row":
            kept = among_first(hashes, train).view(np.uint8)
            return TEST - kept - among_first(hashes, 1 - test).view(np.uint8)
        first, second = self.found or map(
            as_moment, (settings.validation_after, settings.test_after)
        )
        held_out = (
            ~among_first(hashes, train / (train + validation)) if first is None else moments > first
        )
        return np.where(moments > second, TEST, held_out).astype(np.uint8)

    def hashes(self, positions: np.ndarray, keys: np.ndarray | None, stream: int) -> np.ndarray:
        return scatter(positions if keys is None else keys.astype(np.int64), self.seed, stream)


def as_moment(cut_off: datetime | float | None) -> Any:
    """A cut-off on the scale of `encoding.moments`. Times without a zone count as UTC."""
    if isinstance(cut_off, datetime):
        return cut_off.replace(tzinfo=cut_off.tzinfo or UTC).timestamp()
    return cut_off


def split_columns(settings: SplitSettings, schema: Schema) -> tuple[tuple[str, ...], str | None]:
    """The log's own names for the key columns and the time column of a split."""
    keys = tuple(find_column(schema, name, "split.keys") for name in settings.keys)
    if settings.column is None:
        times = schema.named("time") if settings.by == "time" else []
        if len(times) > 1:
            raise InputError(
                f"The log has several time columns: {', '.join(times)}. Name the one that says "
                f"when a row was logged, as in --set split.column={times[0]}."
            )
        return keys, next(iter(times), None)
    name = find_column(schema, settings.column, "split.column")
    cut_offs = [c for c in (settings.validation_after, settings.test_after) if c is not None]
    wanted = {"time": datetime, "number": float}.get(schema[name].role)
    if wanted is None:
        raise InputError(
            f"split.column: {name!r} is read as {schema[name].role}, which has no order. "
            "List it in columns.times or columns.numbers."
        )
    if not all(isinstance(cut_off, wanted) for cut_off in cut_offs):
        example = "a time such as 2026-01-31T00:00:00" if wanted is datetime else "a number"
        raise InputError(
            f"{name!r} is a {schema[name].role} column: give each cut-off as {example}."
        )
    return keys, name


def find_column(schema: Schema, name: str, setting: str) -> str:
    """The single-valued column that `setting` means by `name`, in any letter case."""
    names = [column.name for column in schema.columns if not column.many]
    if (found := find_name(name, names)) is None:
        raise InputError(f"{setting}: no column {name!r}. The columns are: {', '.join(names)}.")
    return found
