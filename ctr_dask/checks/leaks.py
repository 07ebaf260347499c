"""Finding a column that gives the label away, from a sample of training rows."""

import numpy as np

from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.metrics.ranking import Ranking

ROWS_PER_CLASS = 2000
LEAKING_AUC = 0.99
LEAKING_CORRELATION = 0.99999
FEWEST_OF_A_CLASS = 8  # With fewer rows, an innocent column can sort them by luck.


def leaking_columns(sample: Rows, encoding: Encoding) -> list[str]:
    """The columns that alone tell every class from the others, or the amount, all but exactly."""
    labels = sample["label"]
    if encoding.schema.task == "regression":
        numbers = zip(encoding.numbers, sample["numbers"][:ROWS_PER_CLASS].T, strict=True)
        return [name for name, values in numbers if _mirrors(values, labels[:ROWS_PER_CLASS])]
    index = np.concatenate(
        [np.flatnonzero(labels == c)[:ROWS_PER_CLASS] for c in np.unique(labels)]
    )
    cells = np.hstack([sample["tokens"][index], sample["numbers"][index].view(np.uint32)])
    # In a log of a few rows repeated, any column with many values tells the label by rote.
    whole = np.column_stack([cells, labels[index].astype(np.uint32)])
    _, distinct = np.unique(whole.view(f"V{4 * whole.shape[1]}"), return_index=True)
    index = index[distinct]
    labels = labels[index]
    classes, sizes = np.unique(labels, return_counts=True)
    targets = [labels == c for c in classes[sizes >= FEWEST_OF_A_CLASS]]
    if len(targets) < 2:
        return []
    targets = targets[1:] if len(classes) == 2 else targets
    columns = [
        *zip(encoding.sources, sample["tokens"][index].T, strict=True),
        *zip(encoding.numbers, sample["numbers"][index].T, strict=True),
    ]
    leaks = [name for name, values in columns if all(_tells(values, t) for t in targets)]
    return list(dict.fromkeys(leaks))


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


def _mirrors(values: np.ndarray, amounts: np.ndarray) -> bool:
    if len(values) < 4 * FEWEST_OF_A_CLASS:
        return False
    with np.errstate(all="ignore"):  # A constant column has no correlation, and is no leak.
        return abs(np.corrcoef(values, amounts)[0, 1]) > LEAKING_CORRELATION


def _auc(target: np.ndarray, scores: np.ndarray) -> float:
    return Ranking.of(target, scores, None).roc_auc() or 0.0
