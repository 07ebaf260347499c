"""Remembering by their content which logs a model has learned, and knowing their rows again.

As in `copies`, rows can be alike by nature, so only the labels tell: a row that comes again has the
same label, and as many rows like it, as it had before.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import bdtrc

from ctr_dask.checks.content import outcome_hashes, within
from ctr_dask.checks.copies import DOUBT, MOST_AGREEMENT, MOST_ALIKE, SAMPLE_ROWS, ContentSample
from ctr_dask.features.rows import Rows

# The contents kept of each of the latest logs, and of the others: enough to know a tenth of one.
MOST_CONTENTS, LATEST_LOGS, FEW_CONTENTS = 2048, 16, 256
MOST_LOGS = 2000
WHOLLY = 0.9

# A content that has a click, a hash of all its rows' labels, and their counts.
CONTENT = np.dtype([("content", "u8"), ("labels", "u2"), ("rows", "u1"), ("clicks", "u1")])


@dataclass(frozen=True, eq=False)
class LearnedLog:
    """A log that a model has learned `rows` of.

    Attributes
    ----------
    share
        Of the log's rows. The others were held out.
    checksums
        Of the whole log, and of its files if those are known. They serve where all rows are alike
        by nature, or clicks are few.
    contents
        Those with a learned click whose hashes are `within` the `rate`, in order.
    """

    rows: int
    share: float
    checksums: list[int]
    contents: np.ndarray
    rate: float

    @classmethod
    def of(cls, sample: ContentSample, log_rows: int, learned: Rows, rows: int) -> "LearnedLog":
        """From the sample of a whole log, and those of the sample's rows that were `learned`."""
        # The sample's own rate rests on an estimate of the rows, which depends on the files.
        sample = sample.at(0.7 * SAMPLE_ROWS / log_rows)
        contents = _contents(sample.rows)
        own = np.isin(contents["content"], learned["content"][learned["label"] != 0])
        checksums = [sample.checksum] if sample.checksum else []
        log = cls(rows, rows / log_rows, checksums, contents[own], sample.rate)
        return log.thinned(MOST_CONTENTS)

    def thinned(self, most: int) -> Self:
        if len(self.contents) <= most:
            return self
        rate = int(self.contents["content"][most] >> np.uint64(40)) / 2**24
        kept = self.contents[within(self.contents["content"], rate)]
        return replace(self, contents=kept, rate=rate)

    def overlap(self, contents: np.ndarray, rate: float) -> float:
        """The share of another log's clicks that were learned here, or 0 if chance explains it."""
        rate = min(rate, self.rate)
        mine, theirs = (each[within(each["content"], rate)] for each in (self.contents, contents))
        _, i, j = np.intersect1d(mine["content"], theirs["content"], True, return_indices=True)
        met, same = mine[i], mine["labels"][i] == theirs["labels"][j]
        if not same.any():
            return 0.0
        # So many lone clicks recur by nature (Good and Turing), here with a margin.
        pairs = np.count_nonzero(mine["clicks"] == 2)
        chance = 6 * pairs * int(theirs["clicks"].sum()) / int(mine["clicks"].sum())
        alone, several = same[met["rows"] == 1], same[met["rows"] > 1]
        shown = len(alone) > chance + 4 * chance**0.5 + 3 and alone.mean() >= WHOLLY
        shown = shown or bdtrc(int(several.sum()) - 1, len(several), MOST_AGREEMENT) < DOUBT
        return float(met["clicks"][same].sum() / theirs["clicks"].sum()) if shown else 0.0


@dataclass(frozen=True)
class Overlap:
    """The `share` of a log's rows that were learned.

    It is `whole` if all of it was given to training, which may have held some rows out.
    """

    share: float
    whole: bool = False

    def __str__(self) -> str:
        return "these rows" if self.share > 0.995 else f"about {self.share:.0%} of these rows"


@dataclass(frozen=True)
class LearnedLogs:
    """What a model has learned, the oldest first. A model of 0.1.0 knows of none."""

    logs: tuple[LearnedLog, ...] = ()

    def adding(self, new: LearnedLog) -> Self:
        both = [*self.logs, new][-MOST_LOGS:]
        older = (log.thinned(FEW_CONTENTS) for log in both[:-LATEST_LOGS])
        return type(self)((*older, *both[-LATEST_LOGS:]))

    def __contains__(self, checksum: int) -> bool:
        return any(checksum in log.checksums for log in self.logs)

    def overlap(self, sample: ContentSample) -> Overlap:
        """How much of the log that this is a sample of has been learned."""
        for log in self.logs:
            if sample.checksum in log.checksums:
                return Overlap(log.share, True)
        contents = _contents(sample.rows) if self.logs else np.empty(0, CONTENT)
        found = [(log, share) for log in self.logs if (share := log.overlap(contents, sample.rate))]
        given = sum(share / log.share for log, share in found)
        return Overlap(min(sum(share for _, share in found), 1.0), given >= WHOLLY)

    def saved(self) -> dict[str, Any]:
        """One array for all logs, since each array of an archive takes its time to open."""
        contents = np.concatenate([np.empty(0, CONTENT), *(log.contents for log in self.logs)])
        logs = [{**vars(log), "contents": len(log.contents)} for log in self.logs]
        return {"logs": logs, "contents": contents}

    @classmethod
    def restore(cls, saved: dict[str, Any] | None) -> Self:
        if not saved:
            return cls()
        ends = np.cumsum([log["contents"] for log in saved["logs"]], dtype=np.intp)
        parts = zip(saved["logs"], np.split(saved["contents"], ends), strict=False)
        return cls(tuple(LearnedLog(**log | {"contents": part}) for log, part in parts))


def _contents(rows: Rows) -> np.ndarray:
    """The contents that have a click, less the common ones, whose rows were not all kept."""
    clicked = rows["label"] != 0
    rows = rows.take(np.flatnonzero(np.isin(rows["content"], rows["content"][clicked])))
    hashes, groups, sizes = np.unique(rows["content"], return_inverse=True, return_counts=True)
    found = np.empty(len(hashes), CONTENT)
    found["content"], found["rows"] = hashes, sizes
    found["labels"] = np.bincount(groups, outcome_hashes(rows) >> 16, len(hashes)) % 2**16
    found["clicks"] = np.bincount(groups[rows["label"] != 0], minlength=len(hashes))
    return found[sizes < MOST_ALIKE]
