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


def test_lists_in_text_can_be_the_only_feature():
    rng = np.random.default_rng(0)
    words = rng.integers(0, 200, (3000, 8))
    cells = [" ".join(f"w{word}" for word in row) for row in words]
    data = pa.table(
        {"click": rng.random(3000) < 0.1 + 0.6 * (words < 10).any(axis=1), "query": cells}
    )
    assert run(data, progress="none").metrics["test"]["roc_auc"] > 0.75
