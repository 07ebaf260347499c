"""Which files a folder or a pattern stands for: every live one, once."""

import os
import sys
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctr_dask.errors import InputError
from ctr_dask.logs import formats
from ctr_dask.logs.finding import find_files
from ctr_dask.logs.tables import open_table

TEXT = "label,n\n0,1.5\n1,2\n"


def names(*locations, below):
    return [os.path.relpath(file.path, below) for file in find_files(list(map(str, locations)), {})]


@pytest.mark.parametrize("pattern", ["", "*", "**", "*/*.csv", "**/*.csv", "d?/a.csv"])
def test_linked_folders_are_entered(pattern, write, tmp_path):
    write(TEXT, "logs[1]/d1/a.csv")
    (tmp_path / "logs[1]/d2").symlink_to(write(TEXT, "elsewhere/a.csv").parent)
    logs = tmp_path / "logs[1]"
    assert names(logs / pattern, below=logs) == ["d1/a.csv", "d2/a.csv"]
    (logs / "d3").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="d3: no such file"):
        names(logs / pattern, below=logs)


@pytest.mark.parametrize("pattern", ["", "*/*.csv", "**/*.csv"])
def test_an_unreadable_folder_is_named(pattern, write, tmp_path, monkeypatch):
    write(TEXT, "d1/a.csv")
    closed, listdir = str(write(TEXT, "d2/a.csv").parent), os.listdir

    def guarded(path):  # Permissions do not bind root.
        if path == closed:
            raise PermissionError(13, "Permission denied")
        return listdir(path)

    monkeypatch.setattr("os.listdir", guarded)
    with pytest.raises(InputError, match="d2: cannot be opened"):
        names(tmp_path / pattern, below=tmp_path)


def test_drafts_and_results_are_no_rows(write, tmp_path):
    rows = ["_day=1/a.csv", "day=2/metrics.json"]
    drafts = [".day=3.csv.draft", "_day=4.csv", ".staging=5/a.csv", "_tmp.day=6/a.csv"]
    results = ["model/model.ctr", "model/metrics.json", "model/report.html", "skipped-rows.csv"]
    for name in rows + drafts + results:
        write(TEXT, name)
    assert names(tmp_path, below=tmp_path) == rows


def test_a_file_given_twice_is_refused(write, tmp_path):
    path = write(TEXT, "logs/a.csv")
    (tmp_path / "soft.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    for other in ("logs/a.csv", "logs", "logs/*.csv", "logs/../logs/a.csv", "soft.csv", "hard.csv"):
        with pytest.raises(InputError, match=r"a\.csv.* given twice|given twice.*a\.csv"):
            names(path, tmp_path / other, below=tmp_path)
    (tmp_path / "logs/loop").symlink_to(path.parent)
    with pytest.raises(InputError, match="loop"):
        names(path.parent, below=tmp_path)


def test_a_file_in_an_archive_keeps_its_whole_url(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("a.csv", TEXT)
    (file,) = find_files([f"zip://*.csv::{tmp_path}/logs.zip"], {})
    with fsspec.open(file.url, "r") as stream:
        assert stream.read() == TEXT


def test_a_delta_table_gives_its_live_rows(read, tmp_path, monkeypatch):
    deltalake = pytest.importorskip("deltalake")
    table = tmp_path / "lake" / "clicks"
    for first, mode in ((0, "error"), (10, "overwrite"), (20, "append")):
        rows = {"label": [0, 1] * 2, "n": [first + 0.5] * 4, "site": ["a b", "a b", "c%", "c%"]}
        deltalake.write_deltalake(table, pa.table(rows), mode=mode, partition_by=["site"])
    fsspec.filesystem("memory").put(str(table), f"{tmp_path}/afar", recursive=True)
    live = [(n, site) for n in (10.5, 20.5) for site in rows["site"]]
    for location in (table, table.parent, table / "*/*.parquet", f"memory://{tmp_path}/afar"):
        got = read(location).columns
        assert sorted(zip(got["n"], got["site"], strict=True)) == live
    assert sorted(read(table / "site=c%25").columns["n"]) == [10.5, 10.5, 20.5, 20.5]
    max(table.glob("*/*.parquet"), key=os.path.getmtime).unlink()
    with pytest.raises(InputError, match="which is not there"):
        read(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"ctr-dask\[delta\]"):
        read(table)


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_other_tables_are_refused(marker, kind, read, write, tmp_path):
    write("{}", marker)
    pq.write_table(pa.table({"label": [0, 1], "n": [1, 2]}), write("", "data/d=1/a.parquet"))
    for location in (tmp_path, tmp_path / "data", tmp_path / "**/*.parquet"):
        with pytest.raises(InputError, match=kind):
            read(location)


def test_a_format_is_added_in_one_place(read, tmp_path, monkeypatch):
    def open_arrow(where, files, hints):
        with files[0].open() as stream:
            return open_table(pa.ipc.open_file(stream).read_all(), hints.settings.blocksize)

    table = pa.table({"label": [0, 1], "n": [1.5, 2.0]})
    with pa.ipc.new_file(tmp_path / "log", table.schema) as writer:
        writer.write_table(table)
    arrow = formats.Format(lambda _, start: start.startswith(b"ARROW1"), open_arrow)
    monkeypatch.setattr(formats, "FORMATS", [arrow, *formats.FORMATS])
    assert read(tmp_path / "log").columns == table.to_pydict()
