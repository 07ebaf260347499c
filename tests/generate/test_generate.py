import hashlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

from ctr_dask.errors import InputError
from ctr_dask.generate.log import generate_log
from ctr_dask.generate.shape import TOKENS


def read(path):
    return pd.read_csv(path, sep="\t", header=None, dtype=dict.fromkeys(range(14, 40), str))


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return generate_log(tmp_path_factory.mktemp("generated") / "log.tsv", 137_139)


@pytest.fixture(scope="module")
def frame(log):
    return read(log.path)


def test_has_the_shape_of_criteo(log, frame):
    assert frame.shape == (log.rows, 40)
    assert log.path.stat().st_size / log.rows == pytest.approx(243, abs=2)
    assert log.click_rate == frame[0].mean() == pytest.approx(0.256, abs=0.005)
    for column, token in enumerate(TOKENS, 14):
        distinct = frame[column].dropna().drop_duplicates()
        assert distinct.str.fullmatch("[0-9a-f]{8}").all()
        assert 2 <= len(distinct) <= token.distinct


def test_resembles_the_real_sample(frame, data):
    real = read(data / "criteo/uniform_137k.tsv")
    np.testing.assert_allclose(frame.isna().mean(), real.isna().mean(), atol=0.015)
    ours, theirs = (np.log(each.loc[:, 1:13].clip(lower=0) + 1) for each in (frame, real))
    np.testing.assert_allclose(ours.mean(), theirs.mean(), atol=0.15)
    np.testing.assert_allclose(ours.std(), theirs.std(), atol=0.2)
    np.testing.assert_allclose(frame.loc[:, 14:].nunique(), real.loc[:, 14:].nunique(), 0.35, 50)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_is_as_hard_as_the_real_log(tmp_path, seed):
    log = generate_log(tmp_path / "log.tsv", 100_000, seed)
    assert 0.45 < log.single_log_loss < 0.47
    assert log.single_log_loss - log.log_loss == pytest.approx(0.02, abs=0.004)


def test_a_linear_model_learns_much_of_the_single_effects(log, frame):
    cells = pd.concat([np.log(frame.loc[:, 1:13] + 2).round(), frame.loc[:, 14:]], axis=1)
    matrix = OneHotEncoder(min_frequency=30).fit_transform(cells)
    model = LogisticRegression(C=0.05, tol=1e-3).fit(matrix[:100_000], frame[0][:100_000])
    loss = log_loss(frame[0][100_000:], model.predict_proba(matrix[100_000:]))
    assert log.single_log_loss < loss < 0.51


def test_bytes_depend_on_the_seed_alone(tmp_path, log, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 5)
    short = generate_log(tmp_path / "short.tsv", 20_001).path.read_bytes()
    assert log.path.read_bytes().startswith(short)
    assert hashlib.sha256(short).hexdigest()[:16] == "beddf089aedc693a"
    assert generate_log(tmp_path / "other.tsv", 20_001, seed=1).path.read_bytes() != short


def test_a_later_day_has_fresh_rows_new_tokens_and_like_effects(tmp_path, frame):
    later = read(generate_log(tmp_path / "later.tsv", len(frame), day=3).path)
    assert (later[5] == frame[5]).mean() < 0.01
    assert 5 < len(set(later[15]) - set(frame[15])) < 60
    rates = pd.concat(
        [each.groupby(15)[0].agg(["mean", "size"]) for each in (frame, later)], axis=1
    )
    common = rates[rates["size"].min(axis=1) > 1000]["mean"]
    assert common.corr().iloc[0, 1] > 0.8


@pytest.mark.parametrize(("click_rate", "classes"), [(0.001, 2), (0.03, 2), (0.9, 2), (0.6, 12)])
def test_click_rate_and_classes(tmp_path, click_rate, classes):
    log = generate_log(tmp_path / "log.tsv", 100_000, click_rate=click_rate, classes=classes)
    shares = pd.read_csv(log.path, sep="\t", header=None, usecols=[0])[0].value_counts(True)
    assert sorted(shares.index) == list(range(classes))
    assert 1 - shares[0] == pytest.approx(click_rate, abs=5 * (click_rate / 100_000) ** 0.5)
    assert log.log_loss < log.single_log_loss < -(shares * np.log(shares)).sum()


@pytest.mark.parametrize(
    "bad", [{"rows": 0}, {"seed": -1}, {"day": -1}, {"classes": 1}, {"click_rate": 1.0}]
)
def test_bad_arguments_are_named(tmp_path, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        generate_log(tmp_path / "log.tsv", **{"rows": 10, **bad})


def test_a_failure_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fail(*args):
        raise OSError(28, "No space left on device")

    path = tmp_path / "log.tsv"
    path.write_text("earlier")
    monkeypatch.setattr("ctr_dask.generate.log._spell", fail)
    with pytest.raises(InputError, match="No space"):
        generate_log(path, 10)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_imports_no_dask():
    code = "import sys, ctr_dask.generate.log; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
