"""The regressors' handling of Dask collections. Dask is imported only once one arrives."""

from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from ctr_dask.common.summaries import merge_all
from ctr_dask.errors import InputError
from ctr_dask.models.least_squares import LeastSquaresSums

_FAN_IN = 8


def is_lazy(*collections: Any) -> bool:
    return any(hasattr(each, "__dask_graph__") for each in collections)


def row_blocks(*collections: Any) -> list[tuple[Any, ...]]:
    """Cut X, y and weights at the same rows into delayed blocks. None stays None."""
    given = [_whole_rows(each) for each in collections if each is not None]
    if not _cut_alike(given):
        given = _recut(given)
    # Optimising frames one by one would fuse their partitions differently and read each twice.
    blocks = iter([_as_list(each.to_delayed(optimize_graph=False)) for each in given])
    count = given[0].npartitions
    columns = [[None] * count if each is None else next(blocks) for each in collections]
    return list(zip(*columns, strict=True))


def sum_blocks(summarise: Callable[..., LeastSquaresSums], *collections: Any) -> LeastSquaresSums:
    """Summarise the blocks in parallel, and merge them in a tree of fixed shape."""
    from dask import delayed

    parts = [delayed(summarise)(*block) for block in row_blocks(*collections)]
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [delayed(merge_all)(*group) for group in groups]
    return parts[0].compute()


def map_rows(predict: Callable[[Any], np.ndarray], X: Any) -> Any:
    """A lazy array with one number for each row of `X`."""

    def predict_block(block: Any) -> np.ndarray:
        return predict(block) if block.shape[0] else np.empty(0)

    if _is_frame(X):
        return X.map_partitions(predict_block, meta=np.empty(0))
    return _whole_rows(X).map_blocks(predict_block, drop_axis=1, meta=np.empty(0))


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "map_partitions")


def _as_list(blocks: Any) -> list[Any]:
    return blocks if isinstance(blocks, list) else list(blocks.ravel())


def _whole_rows(collection: Any) -> Any:
    if is_lazy(collection) and not _is_frame(collection) and collection.ndim == 2:
        return collection.rechunk({1: -1}) if collection.numblocks[1] > 1 else collection
    return collection


def _cut_alike(collections: list[Any]) -> bool:
    """Whether the blocks pair up, as far as is known without computing anything."""
    if not all(map(is_lazy, collections)):
        return False
    cuts = {each.chunks[0] for each in collections if not _is_frame(each)}
    cuts = {cut for cut in cuts if not np.isnan(cut).any()}
    return len(cuts) <= 1 and len({each.npartitions for each in collections}) == 1


def _recut(collections: list[Any]) -> list[Any]:
    """Arrays cut like the first lazy one. Blocks of unknown length cost a counting pass."""
    import dask.array as da
    from dask import compute, delayed

    def sized(each: Any) -> Any:
        if not is_lazy(each):
            return da.from_array(each if hasattr(each, "tocsr") else np.asarray(each), name=False)
        if _is_frame(each):
            # to_dask_array(lengths=True) fails once the optimiser has fused Parquet partitions.
            parts = each.to_delayed(optimize_graph=False)
            shapes = compute(*map(delayed(np.shape), parts))
            pairs = zip(map(delayed(np.asarray), parts, repeat(float)), shapes, strict=True)
            return da.concatenate([da.from_delayed(*pair, dtype=float) for pair in pairs])
        return each.copy().compute_chunk_sizes() if np.isnan(each.shape[0]) else each

    arrays = [_whole_rows(sized(each)) for each in collections]
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) > 1:
        raise InputError(f"The inputs have {lengths} rows. Give one target and weight a row.")
    cut = next(a.chunks[0] for a, each in zip(arrays, collections, strict=True) if is_lazy(each))
    return [array.rechunk({0: cut}) for array in arrays]
