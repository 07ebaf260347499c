import gzip
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctr_dask import generate_log, run
from ctr_dask.cluster.progress import Stage
from ctr_dask.dataset import store
from ctr_dask.errors import InputError


@pytest.fixture
def parsed(monkeypatch):
    """The rows of each piece that is encoded."""
    rows, write = [], store.write_piece

    def counted(*args):
        manifest = write(*args)
        rows.append(manifest.rows)
        return manifest

    monkeypatch.setattr(store, "write_piece", counted)
    return rows


@pytest.fixture
def day(tmp_path):
    return generate_log(tmp_path / "day_0.tsv", 6000).path


@pytest.fixture
def cached(tmp_path):
    def call(data, size="1GB", cache=tmp_path / "cache", **options):
        cluster = {"cache": cache, "cache_size": size, "progress": "none", "dashboard": False}
        small = {"blocksize": "400kB", "features": {"bits": 14}, "train": {"epochs": 1}}
        return run(data, cluster=cluster, **small | options).metrics["test"]["log_loss"]

    return call


def held(tmp_path):
    return sum(path.stat().st_size for path in (tmp_path / "cache").rglob("piece-*"))


def test_later_runs_parse_nothing(cached, day, parsed):
    first = cached(day)
    assert sum(parsed) == 6000
    assert cached(day) == first
    for other in ({"seed": 5}, {"model": "ftrl"}, {"split": {"by": "time"}}, {"features.bits": 12}):
        assert cached(day, **other) != first
    assert sum(parsed) == 6000


def test_a_new_day_is_all_that_is_parsed(cached, day, parsed, tmp_path):
    cached(day)
    days = [day, generate_log(tmp_path / "day_1.tsv", 2500, day=1).path]
    together = cached(days)
    assert sum(parsed) == 8500
    assert together == cached(days, cache=None)


def test_a_changed_input_or_encoding_is_parsed_again(cached, day, parsed):
    first = cached(day)
    lines = day.read_bytes().splitlines(keepends=True)
    day.write_bytes(b"".join(reversed(lines)))
    assert first != cached(day) == cached(day, cache=None)
    parsed.clear()
    for other in ({"columns": {"ignore": ["C1"]}}, {"split": {"keys": ["C3"]}}):
        assert cached(day, **other) == cached(day, cache=None, **other)
    assert sum(parsed) == 4 * 6000


@pytest.mark.parametrize("suffix", [".rows", ".json"])
def test_a_truncated_piece_is_parsed_again(cached, day, parsed, tmp_path, suffix):
    first = cached(day)
    parsed.clear()
    path = min(tmp_path.glob(f"cache/pieces/*{suffix}"))
    os.truncate(path, path.stat().st_size // 2)
    assert cached(day) == first and len(parsed) == 1


def test_the_cap_holds_and_the_oldest_goes_first(cached, day, parsed, tmp_path):
    others = [shutil.copy(day, tmp_path / name) for name in ("b.tsv", "c.tsv")]
    cached(day)
    size = int(2.5 * held(tmp_path))
    for data in (others[0], day, others[1]):
        cached(data, size)
        assert held(tmp_path) <= size
    parsed.clear()
    cached(day, size)
    assert not parsed


def test_the_cap_holds_after_a_failure_and_spares_other_files(cached, day, tmp_path):
    folder = tmp_path / "cache" / "pieces"
    folder.mkdir(parents=True)
    theirs = [folder / name for name in ("notes.json", "a.rows", ".b.draft", "../c.json")]
    for path in theirs:
        path.write_text("{}")
        os.utime(path, (0, 0))
    with pytest.raises(InputError, match="diverged"):
        cached(day, 400_000, model={"eta0": 1e6})
    assert 0 < held(tmp_path) <= 400_000
    assert all(path.exists() for path in theirs) and not list(folder.glob("*scratch*"))


@pytest.mark.parametrize("size", ["1GB", "1kB"])
def test_two_runs_share_it_at_once(cached, day, size):
    def thrice(_):
        return [cached(day, size) for _ in range(3)]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(thrice, "ab")) == 2 * [3 * [cached(day, cache=None)]]


def test_a_streamed_file_shows_its_rows_as_they_are_read(cli, day, tmp_path, monkeypatch):
    packed, steps, advance = tmp_path / "day.tsv.gz", [], Stage.advance
    packed.write_bytes(gzip.compress(day.read_bytes(), 1))

    def noted(self, rows, **losses):
        steps.append((self.name, rows))
        advance(self, rows, **losses)

    monkeypatch.setattr(Stage, "advance", noted)
    options = "--blocksize", "200kB", "--progress", "json", "--set", "train.epochs=2"
    stderr = cli("run", packed, "--out", tmp_path / "out", *options)[2]
    read = [rows for name, rows in steps if name == "encode"]
    assert len(read) > 1 and sum(read) == 6000
    ends = [e for e in map(json.loads, stderr.splitlines()) if e["event"] == "end"]
    assert [e["log_loss"] is None for e in ends if e["stage"] == "train"] == [False, True]
