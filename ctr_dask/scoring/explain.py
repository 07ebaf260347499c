"""What a model has learned, in the log's own words.

Each column in turn is shuffled among some rows. How far the scores move is the column's
importance, and how much higher the rows with one value scored before is that value's effect.
This needs only scores, so it serves every kind of model.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.scoring.values import token_names

ROWS = 6000
MOST_CELLS = 2 * 10**8  # Each column has all cells scored again, so a wide log gets fewer rows.
FEWEST_ROWS = 30
VALUES_EACH_WAY = 10


def explain(
    sample: Rows,
    scorer: Scorer,
    link: Link,
    encoding: Encoding,
    tokens: Mapping[str, list[str]],
    n_rows: int,
) -> dict[str, Any]:
    """`columns` by importance, and the frequent `values`, among `tokens`, that matter most.

    `sample` is in random order and stands for `n_rows` rows.
    """
    affordable = max(MOST_CELLS // max(len(encoding.fields), 1) ** 2, 8)
    index = np.arange(min(len(sample), ROWS, affordable))
    whole, sample = sample, sample.take(index)
    margins = scorer.margins(sample, index)
    moved, values = {}, list[dict[str, Any]]()
    places = {name: place for place, name in enumerate(encoding.tokens)}
    for name, shuffled in _shuffles(sample, encoding):
        change = link.slope * (margins - scorer.margins(shuffled, index))
        moved[name] = float(np.sqrt(np.mean(change**2)))
        if name in places and name in tokens and link.task != "multiclass":
            hashes = sample["tokens"][:, places[name]]
            for token, effect, key in _effects(name, tokens[name], hashes, change[:, 0]):
                values.append({"column": name, "value": token, "key": key, "effect": effect})
    total = sum(moved.values()) or 1.0
    ranked = sorted(moved, key=moved.__getitem__, reverse=True)
    values.sort(key=lambda value: -value["effect"])
    raising = [value for value in values[:VALUES_EACH_WAY] if value["effect"] > 0]
    lowering = [value for value in values[-VALUES_EACH_WAY:] if value["effect"] < 0]
    for value in raising + lowering:
        count = np.count_nonzero(whole["tokens"][:, places[value["column"]]] == value.pop("key"))
        value |= {"rows": round(count * n_rows / len(whole)), "approximate": len(whole) < n_rows}
    return {
        "columns": [{"name": name, "importance": moved[name] / total} for name in ranked],
        "values": raising + lowering,
    }


def _shuffles(sample: Rows, encoding: Encoding) -> Iterator[tuple[str, Rows]]:
    order = np.arange(len(sample))
    neighbours, shuffled = sample.take(np.roll(order, 1)), sample.take(order)
    for field, names in ("tokens", encoding.tokens), ("numbers", encoding.numbers):
        for j, name in enumerate(names):
            shuffled[field][:, j] = neighbours[field][:, j]
            yield name, shuffled
            shuffled[field][:, j] = sample[field][:, j]
    if encoding.bags:
        shuffled["bag_size"][:] = neighbours["bag_size"]
        yield ", ".join(encoding.bags), replace(shuffled, bag=neighbours.bag)


def _effects(
    name: str, tokens: list[str], hashes: np.ndarray, change: np.ndarray
) -> Iterator[tuple[str, float, int]]:
    """Each frequent token whose effect has a clear sign, with that effect and its hash."""
    names = token_names(name, tokens)
    distinct, groups, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    effects = np.bincount(groups, change) / counts
    # A row is compared with one other at random, which alone could give a small effect its sign.
    errors = np.sqrt(np.bincount(groups, (change - effects[groups]) ** 2)) / counts
    for at in np.flatnonzero((counts >= FEWEST_ROWS) & (np.abs(effects) > 2 * errors)):
        if distinct[at] in names:
            yield names[distinct[at]], float(effects[at]), int(distinct[at])
