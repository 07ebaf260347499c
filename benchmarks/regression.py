"""Time the analytic least-squares fit beside dask-ml's and scikit-learn's.

    python benchmarks/regression.py [--rows 10000000] [--columns 50]

All fit the same generated rows, already in memory. At full size these take 4 GB, and
scikit-learn needs about twice that again for its copies.
"""

import argparse
import os
import time

import dask.array as da
import dask_ml.linear_model
import numpy as np
import sklearn.linear_model

from ctr_dask.models.least_squares.estimators import LinearRegression

BLOCK_ROWS = 250_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--columns", type=int, default=50)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    X = rng.standard_normal((options.rows, options.columns))
    planted = rng.standard_normal(options.columns)
    y = X @ planted + 3 + rng.standard_normal(options.rows)
    blocks = (
        da.from_array(X, (BLOCK_ROWS, -1), name=False).persist(),
        da.from_array(y, BLOCK_ROWS, name=False).persist(),
    )
    contenders = {
        "ctr-dask, Dask array": (LinearRegression(), blocks),
        "ctr-dask, NumPy array": (LinearRegression(), (X, y)),
        "scikit-learn": (sklearn.linear_model.LinearRegression(), (X, y)),
        "dask-ml, L-BFGS": (dask_ml.linear_model.LinearRegression(solver="lbfgs"), blocks),
        "dask-ml, defaults": (dask_ml.linear_model.LinearRegression(), blocks),
    }

    print(f"{options.rows:,} rows by {options.columns} columns, {os.cpu_count()} cores\n")
    print("| Fit | Wall (s) | CPU (s) | Largest error in a coefficient |\n|---|---|---|---|")
    for name, (model, rows) in contenders.items():
        wall, cpu = time.perf_counter(), time.process_time()
        model.fit(*rows)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        error = np.abs(model.coef_ - planted).max()
        print(f"| {name} | {wall:.2f} | {cpu:.2f} | {error:.2e} |", flush=True)


if __name__ == "__main__":
    main()
