"""Small logs with planted effects, encoded without a cluster."""

import numpy as np
import pandas as pd
import pytest

from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.frames import conform
from ctr_dask.logs.schema import Column, Schema


@pytest.fixture(scope="session")
def shop():
    """A healthy log. The seed draws the rows; the effects stay."""

    def make(n=12_000, seed=0, level=-1.5):
        world, rng = np.random.default_rng(99), np.random.default_rng(seed)
        site, ad, x = rng.integers(20, size=n), rng.integers(80, size=n), rng.normal(size=n)
        odds = level + world.normal(0, 0.7, 20)[site] + world.normal(0, 0.7, 80)[ad] + x
        return pd.DataFrame(
            {
                "click": (rng.logistic(size=n) < odds).astype(int),
                "site": np.char.add("s", site.astype(str)),
                "ad": np.char.add("a", ad.astype(str)),
                "price": np.exp(1 + x).round(4),
            }
        )

    return make


@pytest.fixture(scope="session")
def encode():
    """A frame's table, encoding and rows. Roles follow from the types, or from `like`."""

    def column(name, cells):
        if name in ("click", "w"):
            return Column(name, "label" if name == "click" else "weight")
        role = {"f": "number", "i": "number", "M": "time"}.get(cells.dtype.kind, "category")
        return Column(name, role, many=isinstance(cells.iloc[0], list))

    def call(frame, like=None):
        encoding = like or Encoding(Schema(tuple(column(*each) for each in frame.items())))
        table = conform(frame, encoding.schema)
        for name in encoding.schema.named("label", "weight"):
            table = table.append_column(name, [frame[name].to_numpy()])
        return table, encoding, encoding.encode(table)

    return call
