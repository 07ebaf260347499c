"""Finding a column that gives the label away, wholly or in part, from a sample of training rows.

A partial leak is a set of cells that only clicks have. An honest column can come close to that at
its extreme, but it gets there by degrees, so each test also asks for a break.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import bdtrc

from ctr_dask.checks.content import content_hashes, list_cells
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.metrics.ranking import Ranking
from ctr_dask.scoring.values import token_names

ROWS_PER_CLASS = 2000
LEAKING_AUC = 0.99
LEAKING_CORRELATION = 0.99999
FEWEST_OF_A_CLASS = 8  # With fewer rows, an innocent column can sort them by luck.

# Suspect cells must be clicks this nearly always, and hold this share of all clicks. A column
# with one value for non-clicks is a single suspect; elsewhere the best of many is picked.
PURITY_OF_FILLED, PURITY = 0.98, 0.995
SHARE_OF_FILLED, SHARE = 0.005, 0.02
STRONG_RATE = 0.6  # The evidence must rule out an honest value with this click rate,
DOUBT, CHANCE = 1e-3, 1e-8  # at the first level, and the log's own click rate at the second.
GRADUAL_RATE = 0.9  # If other values get this far, the best ones are the end of a slope.
STRAYS, NEXT_NONCLICKS, CLIFF = 2, 30, 5
FEW_VALUES, FEW_COLUMNS = 20, 4


@dataclass(frozen=True)
class Leak:
    """A column, and the evidence against it as a sentence without its full stop."""

    column: str
    evidence: str


def find_leaks(
    sample: Rows,
    encoding: Encoding,
    tokens: Mapping[str, Sequence[str]],
    logged_nonclicks: float = 1.0,
) -> list[Leak]:
    """The leaking columns, each once. Frequent `tokens`, by column, put names to hashes."""
    if not len(sample):
        return []
    if encoding.schema.task == "regression":
        whole, partial = _mirroring(sample, encoding), []
    else:
        distinct = _distinct(sample)
        whole = _telling(sample, np.flatnonzero(distinct), encoding)
        outcomes = _Outcomes.of(sample, encoding, logged_nonclicks)
        partial = list(_partial_leaks(sample, encoding, tokens, outcomes, distinct))
    found = {n: Leak(n, f"The label can be told all but perfectly from {n!r}") for n in whole}
    for leak in partial:
        found.setdefault(leak.column, leak)
    return list(found.values())


@dataclass(frozen=True)
class _Outcomes:
    """Which rows are clicks, how many impressions each row stands for, and which rows count."""

    clicked: np.ndarray
    weights: np.ndarray
    counted: np.ndarray
    label: str

    @classmethod
    def of(cls, sample: Rows, encoding: Encoding, logged_nonclicks: float) -> Self:
        labels, schema = sample["label"], encoding.schema
        nothing = 0 if schema.task == "binary" else np.bincount(labels).argmax()
        clicked, given = labels != nothing, sample.get("weight")
        weights = np.where(clicked, 1, 1 / logged_nonclicks) * (1 if given is None else given)
        value = schema.classes[1] if schema.task == "binary" else f"not {schema.classes[nothing]}"
        return cls(clicked, weights, weights > 0, f"{schema.label!r} is {value}")

    def evidence(self, suspect: np.ndarray, purity: float, share: float) -> str | None:
        """The counts in words, if the `suspect` rows are clicks beyond doubt."""
        clicked, suspect = self.clicked & self.counted, suspect & self.counted
        rows, hits, clicks = (int(each.sum()) for each in (suspect, suspect & clicked, clicked))
        if not hits or hits < max(purity * rows, share * clicks):
            return None
        rate = clicks / np.count_nonzero(self.counted)
        if (
            self.weights[suspect & clicked].sum() < purity * self.weights[suspect].sum()
            or bdtrc(hits - 1, rows, max(STRONG_RATE, rate**0.5)) > DOUBT
            or bdtrc(hits - 1, rows, rate) > CHANCE
        ):
            return None
        others = (clicks - hits) / max(int(self.counted.sum()) - rows, 1)
        return f"{self.label} in {hits:,} of {rows:,} such rows, and in {others:.1%} of the rest"


def _partial_leaks(
    sample: Rows,
    encoding: Encoding,
    tokens: Mapping[str, Sequence[str]],
    outcomes: _Outcomes,
    distinct: np.ndarray,
) -> Iterator[Leak]:
    if outcomes.clicked.all() or not outcomes.clicked.any():
        return
    # Among several classes, a value that rules out the commonest is ordinary.
    binary = encoding.schema.task == "binary"
    if not binary and outcomes.clicked.mean() > 0.5:  # No class stands for "nothing happened".
        return
    once = replace(outcomes, counted=outcomes.counted & distinct)
    # In a log of a few rows repeated, any column tells the label by rote. With few columns,
    # rows repeat by nature, and one of each would be too few to show anything.
    outcomes = outcomes if len(set(encoding.sources + encoding.numbers)) <= FEW_COLUMNS else once
    everyone = np.arange(len(sample))
    for j, name in enumerate(encoding.numbers):
        numbers = sample["numbers"][:, j].copy()
        cells = np.nan_to_num(numbers, nan=-np.inf)
        found = _filled(cells, outcomes)
        if binary and not found:
            found = _beyond(numbers, once) or _values(cells, everyone, outcomes, once, {})
        if found:
            yield Leak(name, f"Where {name!r} {found}")
    for j, (field, name) in enumerate(zip(encoding.tokens, encoding.sources, strict=True)):
        cells = sample["tokens"][:, j].copy()
        found = _filled(cells, outcomes)
        if binary and not found:
            names = token_names(field, ["", *tokens.get(field, [])])
            found = _values(cells, everyone, outcomes, once, names)
        if found:
            yield Leak(name, f"Where {name!r} {found}")
    for j, (name, (cells, owners)) in enumerate(list_cells(sample, encoding).items()):
        if found := _filled(sample.bag_sizes()[:, j], outcomes):
            yield Leak(name, f"Where the length of {name!r} {found}")
        names = token_names(name, tokens.get(name, []))
        if binary and (found := _values(cells, owners, outcomes, once, names)):
            yield Leak(name, f"Where {name!r} {found}")


def _filled(cells: np.ndarray, outcomes: _Outcomes) -> str | None:
    """Non-clicks all have one value, such as none or 0, and clicks depart from it."""
    others = cells[~outcomes.clicked]
    usual = np.partition(others, len(others) // 2)[len(others) // 2]
    found = outcomes.evidence(cells != usual, PURITY_OF_FILLED, SHARE_OF_FILLED)
    return found and f"departs from its usual value, {found}"


def _values(
    cells: np.ndarray,
    owners: np.ndarray,
    outcomes: _Outcomes,
    once: _Outcomes,
    names: Mapping[int, str],
) -> str | None:
    """Some values come only with clicks. Cell `i` is in row `owners[i]`."""
    values, groups = np.unique(cells, return_inverse=True)
    outcomes = outcomes if len(values) <= FEW_VALUES else once
    groups, owners = (each[outcomes.counted[owners]] for each in (groups, owners))
    clicked = outcomes.clicked[owners]
    sizes, hits = (np.bincount(each, minlength=len(values)) for each in (groups, groups[clicked]))
    rates, frequent = hits / np.maximum(sizes, 1), sizes >= np.log(DOUBT) / np.log(STRONG_RATE)
    if not frequent.any():
        return None
    pure = frequent & (rates >= PURITY) & (bdtrc(hits - 1, sizes, STRONG_RATE) < DOUBT / len(sizes))
    nearly = frequent & (rates < PURITY) & (bdtrc(hits - 1, sizes, GRADUAL_RATE) < 0.05)
    if nearly.any():
        return None
    # A row's own label is left out, so rare values are suspect on non-clicks as on clicks.
    unshared = (sizes - hits)[groups] - ~clicked == 0
    for chosen in (pure[groups], unshared):
        suspect = np.zeros(len(outcomes.clicked), np.bool_)
        suspect[owners[chosen]] = True
        if found := outcomes.evidence(suspect, PURITY, SHARE):
            commonest = names.get(values[np.bincount(groups[chosen]).argmax()].item())
            example = "" if commonest is None else f", such as {commonest!r}"
            return f"has certain values{example}, {found}"
    return None


def _beyond(numbers: np.ndarray, outcomes: _Outcomes) -> str | None:
    """Many clicks lie past the last non-clicks, with few among the non-clicks next to those."""
    for sign, side in (1, "above"), (-1, "below"):
        values = sign * numbers
        others = np.sort(values[~outcomes.clicked & outcomes.counted & ~np.isnan(values)])
        if len(others) <= NEXT_NONCLICKS + STRAYS:
            return None
        for strays in (0, STRAYS):
            edge, inner = others[-1 - strays], others[-1 - STRAYS - NEXT_NONCLICKS]
            past = values > edge
            near = (values > inner) & ~past & outcomes.clicked & outcomes.counted
            abrupt = np.count_nonzero(past & outcomes.counted) > CLIFF * np.count_nonzero(near)
            if abrupt and (found := outcomes.evidence(past, PURITY, SHARE)):
                return f"is {side} a certain level, {found}"
    return None


def _distinct(sample: Rows) -> np.ndarray:
    """True for one of each set of rows that have the same cells and label."""
    keys = content_hashes(sample)[1] + sample["label"].astype(np.uint64)
    first = np.zeros(len(sample), np.bool_)
    first[np.unique(keys, return_index=True)[1]] = True
    return first


def _telling(sample: Rows, index: np.ndarray, encoding: Encoding) -> list[str]:
    """The columns that alone tell every class from the others all but exactly."""
    labels = sample["label"][index]
    classes, sizes = np.unique(labels, return_counts=True)
    index = np.concatenate([index[labels == c][:ROWS_PER_CLASS] for c in classes])
    targets = [sample["label"][index] == c for c in classes[sizes >= FEWEST_OF_A_CLASS]]
    if len(targets) < 2:
        return []
    targets = targets[1:] if len(classes) == 2 else targets
    columns = [
        *zip(encoding.sources, sample["tokens"][index].T, strict=True),
        *zip(encoding.numbers, sample["numbers"][index].T, strict=True),
    ]
    return [name for name, values in columns if all(_tells(values, t) for t in targets)]


def _tells(values: np.ndarray, target: np.ndarray) -> bool:
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    # Values seen once form one group, which exposes an id that only clicks have.
    groups = np.where(sizes[groups] > 1, groups, len(sizes))
    # Each row is scored by the other rows of its group.
    hits = np.bincount(groups, target)[groups] - target
    scores = (hits + 0.01 * target.mean()) / (np.bincount(groups)[groups] - 0.99)
    if _auc(target, scores) >= LEAKING_AUC:
        return True
    if values.dtype.kind != "f":
        return False
    ranks = np.unique(values, return_inverse=True)[1] / len(values)
    return abs(_auc(target, ranks) - 0.5) >= LEAKING_AUC - 0.5


def _mirroring(sample: Rows, encoding: Encoding) -> list[str]:
    """The numbers that are the label of a regression in another unit."""
    labels = sample["label"][:ROWS_PER_CLASS]
    if len(labels) < 4 * FEWEST_OF_A_CLASS:
        return []
    numbers = zip(encoding.numbers, sample["numbers"][:ROWS_PER_CLASS].T, strict=True)
    with np.errstate(all="ignore"):  # A constant column has no correlation, and is no leak.
        return [n for n, x in numbers if abs(np.corrcoef(x, labels)[0, 1]) > LEAKING_CORRELATION]


def _auc(target: np.ndarray, scores: np.ndarray) -> float:
    return Ranking.of(target, scores, None).roc_auc() or 0.0
