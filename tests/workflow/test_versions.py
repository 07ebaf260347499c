"""A folder's versions, with stand-ins for models so that every step can be killed."""

import itertools
import json
import os
from functools import partial

import pytest

from ctr_dask import InputError, history, rollback
from ctr_dask.common.archive import read_archive, write_archive
from ctr_dask.workflow.versions import Versions, locked


def publish(folder, name, keep=7):
    with Versions(folder).adding(keep) as drafts:
        write_archive(drafts / "model.ctr", "model", name)
        (drafts / "state.ctr").write_text(name)
        (drafts / "metrics.json").write_text(json.dumps({"logs": [name]}))


def held(folder):
    """What a service reads, and the state that the next update starts from."""
    versions = Versions(folder)
    state = (versions.files(versions.current) / "state.ctr").read_text()
    return read_archive(folder / "model.ctr", "model"), state


def kept(folder):
    return [each["logs"][0] for each in history(folder) if each["path"]]


def test_rollbacks_follow_what_replaced_what(tmp_path):
    for name in "abcc":
        publish(tmp_path, name)
    assert [rollback(tmp_path)["version"] for _ in range(2)] == [2, 1]
    with pytest.raises(InputError, match=r"no earlier version\. It has: 1, 2, 3"):
        rollback(tmp_path)
    publish(tmp_path, "d", keep=2)
    assert kept(tmp_path) == ["a", "c", "d"] and len(history(tmp_path)) == 4
    assert rollback(tmp_path)["version"] == 1 and held(tmp_path) == ("a", "a")
    assert rollback(tmp_path, to=3)["current"] and (tmp_path / "state.ctr").read_text() == "c"
    with pytest.raises(InputError, match="no version 2"):
        rollback(tmp_path, to=2)


def test_damage_loses_no_sound_model(tmp_path):
    for name in "abc":
        publish(tmp_path, name)
    (tmp_path / ".versions/2/model.ctr").write_text("cut short")
    with pytest.raises(InputError, match="damaged"):
        rollback(tmp_path)
    (tmp_path / ".versions/history.json").unlink()
    (tmp_path / "model.ctr").write_text("cut short")
    assert rollback(tmp_path, to=1)["logs"] == ["a"] and held(tmp_path) == ("a", "a")


def test_one_job_at_a_time_writes_in_a_folder(tmp_path, log, cli):
    publish(tmp_path, "a")
    with locked(tmp_path):
        for command in ("rollback", tmp_path), ("train", log, "--out", tmp_path):
            assert "Another job is writing" in cli(*command)[2]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("change", "after"), [(lambda folder: publish(folder, "c", keep=1), "c"), (rollback, "a")]
)
def test_a_kill_at_any_step_leaves_one_whole_version(tmp_path, change, after):
    outcomes = set()
    for steps in itertools.count():
        (folder := tmp_path / str(steps)).mkdir()
        for name in "ab":
            publish(folder, name)
        if not (child := os.fork()):
            try:
                die_after(steps)
                change(folder)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        model, state = held(folder)
        assert model == state and model in ("b", after) and "b" in kept(folder)
        outcomes.add(model)
        publish(folder, "d")
        assert rollback(folder)["logs"] == [model] == [(folder / "state.ctr").read_text()]
        if not killed:
            break
    assert outcomes == {"b", after} and steps > 10


def die_after(steps):
    calls = itertools.count()

    def mortal(call, *args, **options):
        return call(*args, **options) if next(calls) < steps else os._exit(1)

    for name in "replace", "rename", "link", "unlink", "mkdir", "rmdir":
        setattr(os, name, partial(mortal, getattr(os, name)))
