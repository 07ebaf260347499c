"""A damaged model file is refused in words."""

import zipfile

import numpy as np
import pytest

from ctr_dask.common import archive
from ctr_dask.common.archive import read_archive, write_archive
from ctr_dask.errors import InputError

WEIGHTS = np.arange(6, dtype=np.float32)


def flipped(path):
    """Change each bit of the file in turn."""
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for bit in range(8 * len(whole)):
            damaged = bytearray(whole)
            damaged[bit // 8] ^= 1 << bit % 8
            file.seek(0)
            yield file.write(damaged)


def test_no_flipped_bit_loads(tmp_path):
    write_archive(path := tmp_path / "model.ctr", "model", {"weights": WEIGHTS})
    assert read_archive(path, "model")["weights"].tolist() == WEIGHTS.tolist()
    for _ in flipped(path):
        with pytest.raises(InputError):
            read_archive(path, "model")


def test_no_flipped_bit_changes_a_file_of_version_1(tmp_path, monkeypatch):
    """It has no checksum of its headers, so a changed date there goes unseen."""
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 1)
        write_archive(path := tmp_path / "model.ctr", "model", {"weights": WEIGHTS})
    with zipfile.ZipFile(path, "a") as old:
        old.comment = b""
    monkeypatch.setattr(archive, "from_version_1", lambda kind, content: content)
    outcomes = set()
    for _ in flipped(path):
        try:
            outcomes.add(read_archive(path, "model")["weights"].tobytes())
        except InputError:
            outcomes.add(None)
    assert outcomes == {None, WEIGHTS.tobytes()}
