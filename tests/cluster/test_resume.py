"""Runs that end early, and runs that go on from them or from an earlier day's model."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from sklearn.neural_network import MLPClassifier

from benchmarks.days import MOST_BEHIND, QUIET, next_day_losses
from benchmarks.faults import Watched, differences, eventually
from ctr_dask import evaluate_predictor, generate_log, out_of_core_training, run
from ctr_dask.errors import InputError
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.training.learner import Learner

OFTEN = {"train.checkpoint_seconds": 0, "train.epochs": 2, "features.bits": 14, **QUIET}


@contextmanager
def stopped(saves=5):
    """The run in this block is interrupted just after so many checkpoints."""
    save, left = Checkpoint.save, iter(range(saves - 1))

    def counted(self, progress):
        save(self, progress)
        if next(left, None) is None:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", counted)
        yield


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    return [generate_log(folder / f"{day}.tsv", 8000, day=day).path for day in range(8)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "model",
    [{"name": name} for name in ("sgd", "adagrad", "ftrl", "fm", "ffm", "multinomial")]
    + [{"name": "sgd", "average": True, "shuffle": True}],
    ids=lambda model: "-".join(map(str, model.values())),
)
def test_resuming_gives_the_undisturbed_model(days, tmp_path, monkeypatch, model):
    run(days[0], tmp_path / "calm", model=model, **OFTEN)
    with stopped(saves=11):
        run(days[0], tmp_path / "out", model=model, **OFTEN)
    steps, learn = [], Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda *args: steps.append(args[2]) or learn(*args))
    run(days[0], tmp_path / "out", model=model, resume=True, **OFTEN)
    assert steps[-5:] == list(range(11, 16)) and 10 not in steps  # The pilot's come first.
    assert differences(tmp_path / "calm", tmp_path / "out") == []


def test_resuming_names_what_changed(days, tmp_path, monkeypatch):
    log, out = shutil.copy(days[0], tmp_path / "log.tsv"), tmp_path / "out"
    with stopped():
        run(log, out, **OFTEN)
    for call, difference in [
        (lambda: run(log, out, resume=True, seed=4, **OFTEN), "seed was 0 and is now 4"),
        (lambda: run(days[1], out, resume=True, **OFTEN), r"training data \(.*1.tsv, 8,000"),
    ]:
        with pytest.raises(InputError, match=difference):
            call()
    monkeypatch.chdir(tmp_path)
    with stopped(saves=1):
        run("log.tsv", out, resume=True, **OFTEN)
    os.utime(log, (0, 0))
    with pytest.raises(InputError, match="names, sizes or times"):
        run(log, out, resume=True, **OFTEN)


def test_run_and_train_do_not_resume_each_other(days, tmp_path):
    with stopped():
        out_of_core_training(days[0], out=tmp_path, **OFTEN)
    with pytest.raises(InputError, match="test rows"):
        run(days[0], tmp_path, resume=True, **OFTEN)


def test_short_epochs_add_up_to_a_checkpoint(days, tmp_path, monkeypatch):
    monkeypatch.setattr("ctr_dask.cluster.progress.Stage.seconds", 20)
    with stopped(saves=1):
        run(days[0], tmp_path, **OFTEN | {"train.checkpoint_seconds": 30})


@pytest.mark.filterwarnings("ignore")
def test_the_users_own_estimator_is_not_half_saved(days, tmp_path, monkeypatch):
    folders = set()

    def noted(self, progress):
        folders.add(self.folder)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", noted)
    with pytest.raises(KeyboardInterrupt):
        run(days[0], tmp_path, model=MLPClassifier((2,)), **OFTEN)
    assert folders == {None}


@pytest.mark.parametrize("model", ["sgd", "adagrad"])
def test_a_week_day_by_day_is_as_good_as_retraining(days, tmp_path, model):
    ((_, continued, retrained),) = next_day_losses(days, model, every_day=False)
    assert continued < retrained + MOST_BEHIND


@pytest.mark.parametrize("model", ["ftrl", "fm", "multinomial"])
def test_a_continued_model_knows_more_than_either_day(days, tmp_path, model):
    first = out_of_core_training(days[0], out=tmp_path, model=model, **QUIET)
    second = out_of_core_training(days[1], model=model, **QUIET)
    both = out_of_core_training(days[1], start=tmp_path, **QUIET)
    *apart, together = (
        evaluate_predictor(each, days[2], **QUIET).log_loss for each in (first, second, both)
    )
    assert together < min(apart)


def test_continuing_in_place_survives_interruption_and_repetition(days, tmp_path):
    out, calm, other = tmp_path / "out", tmp_path / "calm", tmp_path / "other"
    thinned = {"train.logged_nonclicks": 0.5, **OFTEN}
    out_of_core_training(days[0], out=out, **thinned)
    out_of_core_training(days[2], out=other, **thinned)
    before = contents(out)
    continued = out_of_core_training(days[1], start=out, out=calm, **OFTEN)
    assert continued.results["settings"]["train"]["logged_nonclicks"] == 0.5
    with stopped():
        out_of_core_training(days[1], start=out, out=out, **OFTEN)
    assert before.items() < contents(out).items()
    with pytest.raises(InputError, match="the model given with `start`"):
        out_of_core_training(days[1], start=other, out=out, resume=True, **OFTEN)
    (out / ".model.ctr.0123456789ab.draft").touch()
    for resume in (True, True, False):
        out_of_core_training(days[1], start=out, out=out, resume=resume, **OFTEN)
        assert differences(calm, out) == []


@pytest.mark.parametrize("change", [{"model": "ffm"}, {"model.factors": 4}, {"features.bits": 9}])
def test_a_continued_model_keeps_its_shape(days, tmp_path, change):
    out_of_core_training(days[0], out=tmp_path, model="fm", rows=1000, **OFTEN)
    with pytest.raises(InputError, match="keeps its kind"):
        out_of_core_training(days[1], start=tmp_path, **QUIET, **change)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_leaves_earlier_results_and_nothing_else(log, tmp_path):
    out, scratch = tmp_path / "out", tmp_path / "scratch"
    run(log, out, **OFTEN)
    before = contents(out)
    endless = "--set", "train.epochs=9999", "--set", "train.patience=9999"
    # A shell's background job ignores Ctrl-C, and the command would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = Watched("run", log, "--out", out, "--scratch", scratch, "--workers", 1, *endless)
    signal.signal(signal.SIGINT, earlier)
    command.reach("validate")
    children = psutil.Process(command.process.pid).children(recursive=True)
    command.process.send_signal(signal.SIGINT)
    assert command.end() == 130
    assert "".join(command.other_lines).strip() == "Interrupted. Earlier results are as they were."
    assert children
    eventually(lambda: not any(map(alive, children)))
    assert contents(out) == before and not list(scratch.iterdir())


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("option", ["--scratch", "--cache"])
@pytest.mark.parametrize("foreseen", [True, False])
def test_a_full_disk_for_the_store(cli, log, small_disk, tmp_path, monkeypatch, option, foreseen):
    if not foreseen:
        monkeypatch.setattr("ctr_dask.dataset.store.check_room", lambda *_: None)
    out = tmp_path / "out"
    status, _, stderr = cli("run", log, "--out", out, option, small_disk, "--progress", "none")
    assert status == 2 and stderr.count("\n") == 1
    assert str(small_disk) in stderr and "Make room" in stderr
    assert not out.exists() and not [path for path in small_disk.rglob("*") if path.is_file()]


@pytest.mark.parametrize("seconds", [0, 30], ids=["checkpoint", "results"])
def test_a_full_disk_for_the_results(cli, log, small_disk, seconds):
    run(log, small_disk, **OFTEN)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 8192))
    before = contents(small_disk)
    options = "--progress", "none", "--set", f"train.checkpoint_seconds={seconds}"
    status, _, stderr = cli("run", log, "--out", small_disk, *options)
    assert status == 2 and stderr.startswith("Error: No space left") and "Make room" in stderr
    assert contents(small_disk) == before
