"""No command writes over what it reads, or reads what it wrote."""

import shutil
import stat
from pathlib import Path

import pytest

from ctr_dask import run

TEXT = "label,n,site\n" + "0,1.5,a\n1,2,b\n0,3,b\n0,1,c\n1,1.5,a\n" * 60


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
        "train logs --from model --out o --performance-report model/state.ctr",
        "evaluate model logs --performance-report model/model.ctr",
        "evaluate model skipped-rows.csv --set input.bad_rows=skip",
        "predict model logs --out link.csv",
        "predict model logs --out p.csv --performance-report p.csv",
        "profile logs --config settings.toml --out settings.toml",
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
    (piece,) = here.glob("cache/pieces/*.rows")
    piece.write_bytes(bytes(piece.stat().st_size))
    assert run("logs", **options).metrics["test"] == first
