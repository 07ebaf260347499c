"""Jobs fit in 2 GB, or are refused before the log is read."""

import re
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest

from ctr_dask import InputError, out_of_core_training, run

PEAK = """
import sys, ctr_dask
ctr_dask.run(*sys.argv[1:], model="multinomial", progress="none", cluster={"threads": 2})
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024)
"""


def write(path, classes=2, width=3, rows=3000):
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.normal(size=rows).round(2) for n in range(width)}
    label = rng.integers(classes, size=rows)
    site = np.char.add("s", rng.integers(40, size=rows).astype(str))
    pd.DataFrame({"label": label, "site": site, **columns}).to_csv(path, index=False)
    return path


@pytest.fixture
def unread(monkeypatch):
    monkeypatch.setattr("ctr_dask.workflow.job.session_for", lambda *_: pytest.fail("started"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_many_classes_get_fewer_bits_and_can_learn_on(tmp_path):
    log, out = write(tmp_path / "log.csv", classes=60), tmp_path / "out"
    peak = subprocess.run([sys.executable, "-c", PEAK, log, out], capture_output=True, check=True)
    assert int(peak.stdout) < 2e9
    bits = tomllib.loads((out / "settings.toml").read_text())["features"]["bits"]
    assert 16 < bits < 22
    again = out_of_core_training(log, start=out, progress="none")
    assert len(again.schema.classes) == 60


@pytest.mark.parametrize(
    ("shape", "options", "remedy"),
    [
        ({}, {"features.bits": 28}, r"Lower features.bits to 2\d, or use cluster.memory"),
        ({}, {"features.bits": 24, "train.grid": {"eta0": [0.1, 0.2, 0.4, 1]}}, "train.grid"),
        ({"classes": 30}, {"model": "multinomial", "features.bits": 22}, "for 30 classes"),
        (
            {"classes": 200, "width": 40},
            {"model": "multinomial", "cluster.memory": "0.8GB"},
            "columns.ignore",
        ),
    ],
)
def test_too_large_a_job_is_refused_unread(tmp_path, unread, shape, options, remedy):
    with pytest.raises(InputError, match=remedy):
        run(write(tmp_path / "log.csv", **shape), progress="none", **options)


def test_the_advice_is_enough(tmp_path):
    log, options = write(tmp_path / "log.csv"), {"progress": "none", "cluster.memory": "0.8GB"}
    with pytest.raises(InputError, match=r"cluster\.memory=1GB") as caught:
        run(log, **options)
    bits = int(re.search(r"bits to (\d+)", str(caught.value))[1])
    assert run(log, features={"bits": bits}, **options).metrics["rows"]


def test_too_wide_an_exact_fit_is_refused(tmp_path):
    options = {"model": "linear", "label": "x0", "features.bits": 10, "cluster.memory": "0.703GB"}
    with pytest.raises(InputError, match=r"exact fit of 3\d\d columns.*columns\.ignore"):
        run(write(tmp_path / "log.csv", width=300, rows=400), progress="none", **options)
