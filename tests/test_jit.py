import runpy
import tempfile

import pytest
from numba.core import config

SOURCE = """
from ctr_dask.common.jit import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("home_is_writable", [False, True])
def test_a_read_only_install_uses_its_kernels(tmp_path, monkeypatch, named, home_is_writable):
    def probe(dir, usual=tempfile.TemporaryFile):  # Permissions would not stop root.
        if home_is_writable and "home" in str(dir).removeprefix(str(tmp_path)):
            return usual(dir=dir)
        raise PermissionError(dir)

    def load():
        return runpy.run_path(tmp_path / "kernels.py", run_name="tempfile")["double"]

    (tmp_path / "kernels.py").write_text(SOURCE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "named") if named else "")
    assert load()(2) == 4
    monkeypatch.setattr(tempfile, "TemporaryFile", probe)
    double = load()
    assert (double(3), double(0.25)) == (6, 0.5)
    assert len(double.stats.cache_hits) == len(double.stats.cache_misses) == 1
    again = load()
    assert again(0.5) == 1 and len(again.stats.cache_hits) == home_is_writable
