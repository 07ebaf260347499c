import numpy as np
import pyarrow as pa
import pytest

from ctr_dask import run


@pytest.mark.parametrize(
    "options",
    [
        {"model": "fm"},
        {"model": "ffm", "strategy": "parallel", "train.shards": 2},
        {"features.crosses": ["likes:topics"]},
    ],
)
def test_two_lists_that_matter_only_together_are_learned(options):
    rng, n = np.random.default_rng(1), 30_000
    likes, topics = rng.integers(0, 6, (2, n, 2))
    matches = (likes[:, :, None] == topics[:, None, :]).sum(axis=(1, 2))
    clicked = rng.random(n) < 1 / (1 + np.exp(2 - 2 * matches))
    data = pa.table({"click": clicked, "likes": list(likes), "topics": list(topics)})
    options = {"features.bits": 14, "features.crosses": []} | options
    results = run(data, progress="none", **options).predictor.results
    assert results["test"]["roc_auc"] > 0.78  # Either list alone gives 0.5.
