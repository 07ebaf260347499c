"""No command writes over what it reads, or reads what it wrote."""

import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

from ctr_dask import run

TEXT = "label,n,site\n" + "".join(
    f"{row % 5 < 2:d},{n:.4f},s{row % 7}\n"
    for row, n in enumerate(np.random.default_rng(0).random(300))
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "log.csv").write_text(TEXT)
    run(folder / "log.csv", folder / "model", progress="none", features={"bits": 10})
    return folder / "model"


@pytest.fixture
def here(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "model")
    Path("logs").mkdir()
    for name in ("logs/log.csv", "skipped-rows.csv"):
        Path(name).write_text(TEXT)
    Path("link.csv").symlink_to("logs/log.csv")
    Path("settings.toml").write_text("seed = 1  # mine\n")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "run logs --out o --performance-report link.csv",
        "run logs --out o --performance-report o/report.html",
        "run skipped-rows.csv --out .",
        "run logs --config settings.toml --out .",
        "train logs --from model --out o --performance-report model/state.ctr",
        "evaluate model logs --performance-report model/model.ctr",
        "evaluate model skipped-rows.csv --set input.bad_rows=skip",
        "train logs --from model --config settings.toml --out .",
        "predict model logs --out link.csv",
        "predict model logs --out p.csv --performance-report p.csv",
        "profile logs --config settings.toml --out settings.toml",
        "profile logs --config model/settings.toml --out model/settings.toml",
        "split skipped-rows.csv --out .",
        "export model --out model/state.ctr",
    ],
)
def test_no_output_replaces_an_input(command, here, cli):
    def contents():
        return {path: path.read_bytes() for path in here.rglob("*") if path.is_file()}

    before = contents()
    status, _, err = cli(*command.split())
    assert status == 2 and "Choose another name" in err
    assert contents() == before


def test_results_may_lie_among_the_logs_and_be_run_again(here):
    shutil.copytree("model", "logs/model")
    again = run("logs", "logs/model", "logs/model/settings.toml", progress="none")
    assert sum(again.metrics["rows"].values()) == 300


def test_the_cache_is_private_and_never_trusted_blindly(here):
    options = {"cache": "cache", "progress": "none", "features": {"bits": 10}}
    first = run("logs", **options).metrics["test"]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in here.glob("cache/**/*"))
    pieces = list(here.glob("cache/pieces/*.rows"))
    assert pieces
    for piece in pieces:
        piece.write_bytes(bytes(piece.stat().st_size))
    assert run("logs", **options).metrics["test"] == first


def test_validation_rows_are_not_the_training_file(here, cli):
    status, _, err = cli("train", "logs", "--validation", "link.csv", "--out", "o")
    assert status == 2 and "given twice" in err


@pytest.mark.parametrize("command", ["run --out o", "split --out o", "evaluate model"])
def test_skipped_rows_are_counted_and_must_not_move_the_click_rate(command, here, cli):
    arguments = [*command.split(), "bad.csv", "--set", "input.bad_rows=skip"]
    Path("bad.csv").write_text(TEXT + "0,1,a,b\n1,1,a,b\n0,1\n")
    status, out, _ = cli(*arguments)
    assert status == 0 and "Bad rows left out: 3" in out
    Path("bad.csv").write_text(TEXT + "2,1,a\n" * 40)
    status, _, err = cli(*arguments)
    assert status == 2 and "from 47.059% to 40.000%" in err
