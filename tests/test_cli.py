import errno
import json
import subprocess
import sys

import pytest

from ctr_dask import run


@pytest.fixture(scope="module")
def model(log, tmp_path_factory):
    return run(log, tmp_path_factory.mktemp("model"), progress="none").report.parent


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_demo_as_a_process(tmp_path):
    command = [sys.executable, "-m", "ctr_dask", "demo", "--rows", "5000", "--scratch", "scratch"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    report = done.stdout.splitlines()[-1].removeprefix("Report: ")
    assert "Better than the baseline" in (tmp_path / report).read_text(encoding="utf-8")
    assert "Dashboard: http://127.0.0.1:" in done.stderr
    assert "distributed" not in done.stderr and "Warning" not in done.stderr
    assert not list((tmp_path / "scratch").iterdir())


def test_only_the_first_run_says_that_it_compiles(log, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    command = [sys.executable, "-m", "ctr_dask", "run", log, "--rows", "2000", "--out", tmp_path]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2)]
    assert ["compiles" in done.stderr for done in runs] == [True, False]


def test_help_imports_nothing_heavy():
    code = "import sys; from ctr_dask.cli import dispatch; dispatch(['-h']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "dask", "pydantic", "rich"} & set(modules)


def test_the_saved_settings_repeat_the_run(cli, log, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    options = "--model", "ftrl", "--seed", 4, "--rows", 3000, "--set", "model.l1=0.1"
    assert cli("run", log, "--out", first, *options)[0] == 0
    assert cli("run", log, "--out", second, "--config", first / "settings.toml")[0] == 0
    assert contents(first)["model.ctr"] == contents(second)["model.ctr"]
    assert sum(json.loads(contents(first)["metrics.json"])["rows"].values()) == 3000


def test_evaluate_prints_json_alone(cli, model, log):
    status, out, _ = cli("evaluate", model, log, "--json", "--set", "evaluate.thresholds=0.3")
    assert status == 0
    assert (json.loads(out)["rows"], json.loads(out)["threshold"]) == (20_000, 0.3)


def test_compare_exits_with_1_if_the_new_model_is_worse(cli, log, tmp_path):
    for day, rows in (1, 500), (2, 60_000), (3, 5000):
        cli("generate", tmp_path / f"{day}.tsv", "--rows", rows, "--seed", 1, "--day", day)
    for name, day in ("weak", 1), ("strong", 2):
        assert cli("train", tmp_path / f"{day}.tsv", "--out", tmp_path / name)[0] == 0
    weak, strong, data = tmp_path / "weak", tmp_path / "strong", tmp_path / "3.tsv"
    assert cli("compare", weak, strong, data)[0] == 0
    status, out, _ = cli("compare", strong, weak, data, "--json")
    assert (status, json.loads(out)["ship"]) == (1, False)


@pytest.mark.parametrize(
    ("damage", "options", "words"),
    [
        (None, [], ["bad.tsv"]),
        (lambda lines: [], [], ["empty"]),
        (lambda lines: [*lines[:7000], lines[0][:-1] + "\tx\n"], [], ["line 7001", "41"]),
        (lambda lines: [*lines[:7000], "7" + lines[0][1:]], [], ["line 7001", "'label'", "'7'"]),
        (lambda lines: [line for line in lines if line[0] == "0"], [], ["nothing to learn"]),
        (lambda lines: lines, ["--set", "trian.epochs=2"], ["Unknown setting", "'train'"]),
        (lambda lines: lines, ["--set", "model.alpah=2"], ["model.alpah", "alpha"]),
        (lambda lines: lines, ["--set", "model.alpha=-1"], ["alpha"]),
        (lambda lines: lines, ["--model", "deep"], ["no model 'deep'", "ffm"]),
        (lambda lines: lines, ["--config", "nope.toml"], ["nope.toml", "avazu"]),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(
    cli, model, log, tmp_path, damage, options, words
):
    if damage:
        (tmp_path / "bad.tsv").write_text("".join(damage(log.read_text().splitlines(True))))
    before = contents(model)
    quiet = "--progress", "none", "--scratch", tmp_path / "scratch"
    status, out, err = cli("run", tmp_path / "bad.tsv", "--out", model, *quiet, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert all(word in err for word in words), err
    assert contents(model) == before
    assert not list(tmp_path.glob("scratch/*"))


def test_skipped_rows_are_counted_and_kept(cli, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = log.read_text().splitlines(True)[:6000]
    (tmp_path / "bad.tsv").write_text("".join([*lines, "maybe" + lines[0][1:], lines[1]]))
    skip = "--set", "input.bad_rows=skip"
    assert cli("run", "bad.tsv", "--out", "out", *skip)[0] == 0
    rows = json.loads((tmp_path / "out/metrics.json").read_text())["rows"]
    assert (rows.pop("skipped"), sum(rows.values())) == (1, 6001)
    evaluation = json.loads(cli("evaluate", "out", "bad.tsv", "--json", *skip)[1])
    for path in "out/skipped-rows.csv", evaluation["skipped_file"]:
        assert "bad.tsv,6001," in (tmp_path / path).read_text()


def test_too_little_disk_is_found_before_the_store_is_written(cli, log, tmp_path, monkeypatch):
    from shutil import _ntuple_diskusage

    monkeypatch.setattr("shutil.disk_usage", lambda path: _ntuple_diskusage(10**9, 10**9, 10**6))
    status, _, err = cli("run", log, "--out", tmp_path / "out")
    assert status == 2 and "needs about 3.2 MB" in err and "--scratch" in err
    assert not (tmp_path / "out").exists()


def test_a_disk_that_fills_while_saving_leaves_earlier_results(cli, model, log, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ctr_dask.workflow.continuing.write_archive", full)
    before = contents(model)
    status, _, err = cli("run", log, "--out", model, "--seed", 9, "--rows", 2000)
    assert status == 2 and "No space left on device. Make room" in err
    assert contents(model) == before


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError(12, "Cannot allocate memory"), RuntimeError("can't start new thread")],
)
def test_running_out_of_memory_is_one_message(cli, log, tmp_path, monkeypatch, error):
    def fail(*given):
        raise error

    monkeypatch.setattr("ctr_dask.features.encoding.Encoding.encode", fail)
    status, _, stderr = cli("run", log, "--out", tmp_path / "out", "--progress", "none")
    assert status == 2 and stderr.startswith("Error: Out of memory.") and stderr.count("\n") == 1
