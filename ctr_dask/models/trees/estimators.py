"""The parameters of the tree models, and the growing of their trees by LightGBM."""

import math
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from ctr_dask.errors import InputError
from ctr_dask.models.trees.nodes import MOST_DEPTH, Nodes, starting_margins
from ctr_dask.models.validation import check_range

LINEAR_MODELS = ("sgd", "adagrad", "ftrl")
OnTree = Callable[[int, int, float | None], None]  # Trees so far, at most, and validation loss.
MOST_TREES = 1000
MOST_DRAWN = 120_000  # By a tree of a forest. More rows take time, and barely lower the loss.
# In a small sample, trees that may split on the linear margin do so too readily.
ROWS_TO_SPLIT_ON_MARGIN = 200_000
FEWEST_SAMPLE_ROWS = 100
SMALL_SAMPLE = 80_000  # Below this many rows, finer splits and a lighter penalty cost little time.
NODE = np.dtype([("column", "u4"), ("threshold", "f8"), ("left", "u4"), ("value", "f8")])

# For each parameter, its lowest and highest value. A whole lowest one asks for a whole number.
RANGES = {
    "n_estimators": (1, 100_000),
    "max_depth": (1, MOST_DEPTH),
    "max_leaf_nodes": (2, 131_072),
    "min_samples_leaf": (1, 10**9),
    "max_features": (0.001, 1),
    "max_samples": (0.001, 1),
    "learning_rate": (0.0001, 1),
    "max_bins": (2, 255),
    "l2": (0.0, 10**9),
    "n_iter_no_change": (0, 100_000),
    "sample_rows": (FEWEST_SAMPLE_ROWS, 10**9),
}


@dataclass(frozen=True)
class TreeRows:
    """Rows to grow trees on. `values` is their float32 columns, in blocks of rows."""

    values: list[np.ndarray]
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def join(cls, tables: Sequence["TreeRows"]) -> "TreeRows":
        return cls(
            [block for table in tables for block in table.values],
            np.concatenate([table.labels for table in tables]),
            np.concatenate([table.weights for table in tables]),
        )


@dataclass(kw_only=True, repr=False, eq=False)
class Tree(BaseEstimator):
    """One decision tree, whose leaves hold click rates.

    Parameters
    ----------
    max_depth, max_leaf_nodes : int
        The most splits from the root to a leaf, and the most leaves of a tree.
    min_samples_leaf : int, optional
        The fewest rows in a leaf. By default it grows with the sample.
    l2 : float
        Shrinks each leaf's value, as if it had this many more rows that showed nothing.
    max_bins : int
        Each column is cut into at most this many ranges, between which splits can fall.
    sample_rows : int, optional
        The most training rows that the trees see. By default a million, or fewer if very wide.
    """

    max_depth: int = 12
    max_leaf_nodes: int = 1024
    min_samples_leaf: int | None = None
    l2: float | None = 20.0
    max_bins: int | None = 63
    sample_rows: int | None = None

    leaf_scale: ClassVar[float] = 1.2

    def check_parameters(self) -> None:
        for name, value in self.get_params().items():
            if name not in RANGES or (value is None and getattr(type(self), name) is None):
                continue
            lowest, highest = RANGES[name]
            integer = isinstance(lowest, int)
            check_range(
                f"Setting model.{name}", value, lowest, highest, closed=True, integer=integer
            )
        _lightgbm()

    def grow(
        self,
        train: TreeRows,
        validation: TreeRows | None,
        click_rate: float,
        seed: int,
        threads: int,
        on_tree: OnTree | None = None,
    ) -> Nodes:
        """Trees whose leaves add up to a row's click rate less `click_rate`."""
        # Squared error makes a leaf the mean of its labels, and ranks splits as Gini's does.
        options = self._options(len(train.labels), seed, threads) | {"objective": "regression"}
        nodes = as_nodes(_train(options, _dataset(train, train.labels - click_rate), on_tree))
        return nodes._replace(value=nodes.value / len(nodes.roots))

    def _options(self, n_rows: int, seed: int, threads: int) -> dict[str, Any]:
        """LightGBM's parameters."""
        leaf_rows = min(self.leaf_scale * math.sqrt(n_rows), n_rows / 10)
        return {
            "num_iterations": 1,
            "learning_rate": 1.0,
            "max_depth": self.max_depth,
            "num_leaves": min(self.max_leaf_nodes, 2**self.max_depth),
            "min_data_in_leaf": self.min_samples_leaf or math.ceil(leaf_rows),
            "lambda_l2": self.l2 or 0.0,
            "max_bin": self.max_bins,
            "histogram_pool_size": 128,  # Megabytes.
            "boost_from_average": False,
            "use_missing": False,
            "feature_pre_filter": False,
            "metric": "none",
            # These three make the trees the same for any number of threads.
            "deterministic": True,
            "force_col_wise": True,
            "seed": seed % 2**31,
            "num_threads": threads,
            "verbosity": -1,
        }


@dataclass(kw_only=True, repr=False, eq=False)
class Forest(Tree):
    """The mean of trees that each grow on some of the rows. See `Tree` for more parameters.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_samples, max_features : float
        The share of the rows that each tree draws, and of the columns that each split does.
        By default half of the rows, but no more than 120,000.
    """

    n_estimators: int = 100
    max_samples: float | None = None
    max_features: float = 0.3
    max_depth: int = 20
    max_leaf_nodes: int = 4096
    l2: float | None = 2.0

    leaf_scale: ClassVar[float] = 0.05

    def _options(self, n_rows: int, seed: int, threads: int) -> dict[str, Any]:
        return super()._options(n_rows, seed, threads) | {
            "boosting": "rf",
            "num_iterations": self.n_estimators,
            "feature_fraction_bynode": self.max_features,
            # LightGBM refuses a forest whose trees all draw every row.
            **_bagging(self.max_samples or min(0.5, MOST_DRAWN / n_rows), n_rows, most=0.9999),
        }


@dataclass(kw_only=True, repr=False, eq=False)
class Boosted(Tree):
    """Gradient-boosted trees that correct a linear model. See `Tree` for more parameters.

    Parameters
    ----------
    linear : {"sgd", "adagrad", "ftrl"}
        The linear model. Boosting starts from its margin, which is the table's last column.
    n_estimators : int, optional
        The most trees. By default 1,000, or with no validation rows to stop by, as many as
        usually suit the sample's size.
    learning_rate, l2 : float, optional
        The first multiplies each tree. By default both grow with the sample.
    max_bins : int, optional
        By default 127 for a small sample, and otherwise 31.
    n_iter_no_change : int
        Stop once this many trees have not lowered the validation loss, and keep those before
        them. With 0, all trees are grown and kept.
    max_samples, max_features : float
        The share of the rows, and of the columns, that each tree draws. By default all rows,
        and 30% of the columns but at least 12.
    """

    linear: str = "sgd"
    n_estimators: int | None = None
    learning_rate: float | None = None
    n_iter_no_change: int = 40
    max_depth: int = 8
    max_leaf_nodes: int = 64
    l2: float | None = None
    max_bins: int | None = None
    max_samples: float = 1.0
    max_features: float | None = None

    leaf_scale: ClassVar[float] = 0.3

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.linear not in LINEAR_MODELS:
            raise InputError(
                f"Setting model.linear is {self.linear!r}. Choose from: {', '.join(LINEAR_MODELS)}."
            )

    def grow(
        self,
        train: TreeRows,
        validation: TreeRows | None,
        click_rate: float,
        seed: int,
        threads: int,
        on_tree: OnTree | None = None,
    ) -> Nodes:
        """Trees whose leaves add up to what `starting_margins` lacks of a row's log odds."""
        n_rows, width = len(train.labels), train.values[0].shape[1]
        usual_l2 = float(np.clip(5 * n_rows / SMALL_SAMPLE, 1, 5)) * math.sqrt(n_rows)
        l2 = usual_l2 if self.l2 is None else self.l2
        rate = self.learning_rate or float(
            np.clip(max(math.sqrt(n_rows) / 6000, n_rows / 2.5e6), 0.03, 0.3)
        )
        # Without a stop, the sum of the steps is what matters, and more rows bear more.
        usual = min(math.ceil(math.sqrt(n_rows) / 20 / rate), MOST_TREES)
        options = self._options(n_rows, seed, threads) | {
            "objective": "binary",
            "num_iterations": self.n_estimators or usual,
            "learning_rate": rate,
            "max_bin": self.max_bins or (127 if n_rows < SMALL_SAMPLE else 31),
            "lambda_l2": l2 * click_rate * (1 - click_rate),  # What a usual row weighs here.
            "feature_contri": [1.0] * (width - 1) + [float(n_rows >= ROWS_TO_SPLIT_ON_MARGIN)],
            "feature_fraction": self.max_features or min(max(0.3, 12 / width), 1),
            **_bagging(self.max_samples, n_rows),
        }
        held_out = []
        if validation is not None and self.n_iter_no_change:
            options["num_iterations"] = self.n_estimators or MOST_TREES
            options |= {"metric": "binary_logloss", "early_stopping_round": self.n_iter_no_change}
            held_out = [_boosting_dataset(validation, click_rate)]
        return as_nodes(_train(options, _boosting_dataset(train, click_rate), on_tree, held_out))


def as_nodes(trees: Iterable[dict[str, Any]]) -> Nodes:
    """LightGBM's nested description of each tree as flat arrays."""
    roots, depths = [], []
    first, parts = 0, []
    for tree in trees:
        queue = [(tree, 0)]
        nodes: list[tuple[int, float, int, float]] = []
        for node, depth in queue:  # Breadth first, which keeps two children side by side.
            if "leaf_value" in node:
                nodes.append((0, math.inf, first + len(nodes), node["leaf_value"]))
            else:
                nodes.append((node["split_feature"], node["threshold"], first + len(queue), 0))
                queue += [(node["left_child"], depth + 1), (node["right_child"], depth + 1)]
        roots.append(first)
        depths.append(queue[-1][1])
        parts.append(np.array(nodes, NODE))
        first += len(nodes)
    fields = np.concatenate(parts)
    columns = (fields[name].copy() for name in NODE.names or ())
    return Nodes(np.array(roots, np.uint32), np.array(depths, np.uint32), *columns)


def _bagging(share: float, n_rows: int, most: float = 1.0) -> dict[str, Any]:
    # LightGBM fails on an empty draw, which a small share of few rows could give.
    share = min(max(share, FEWEST_SAMPLE_ROWS / n_rows), most)
    return {"bagging_fraction": share, "bagging_freq": int(share < 1)}


def _lightgbm() -> Any:
    """Imported late, since scoring needs neither it nor OpenMP, which its wheels leave out."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise InputError(
            f"Tree models need LightGBM and OpenMP, and {socket.gethostname()} cannot load them: "
            f"{error}. Install OpenMP (apt install libgomp1, or brew install libomp), or choose "
            "another --model."
        ) from error
    return lightgbm


def _dataset(table: TreeRows, targets: np.ndarray, start: np.ndarray | None = None) -> Any:
    blocks = [block for block in table.values if len(block)]
    weights = table.weights / table.weights.mean()
    return _lightgbm().Dataset(blocks, targets, weight=weights, init_score=start)


def _boosting_dataset(table: TreeRows, click_rate: float) -> Any:
    start = np.concatenate([starting_margins(block, click_rate) for block in table.values])
    return _dataset(table, table.labels, start)


def _train(
    options: dict[str, Any], data: Any, on_tree: OnTree | None, held_out: Sequence[Any] = ()
) -> Iterator[Any]:
    def report(state: Any) -> None:
        if on_tree:
            loss = next((float(found[2]) for found in state.evaluation_result_list), None)
            on_tree(state.iteration + 1, state.end_iteration, loss)

    booster = _lightgbm().train(options, data, valid_sets=list(held_out), callbacks=[report])
    # One at a time, because a whole forest as nested dicts takes hundreds of megabytes.
    for number in range(booster.num_trees()):  # `train` has dropped those after the best.
        (tree,) = booster.dump_model(start_iteration=number, num_iteration=1)["tree_info"]
        yield tree["tree_structure"]
