import json
import re

import numpy as np
import pytest

from ctr_dask.cluster.session import Session
from ctr_dask.settings.cluster import ClusterSettings


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    for name in ("perf_counter", "monotonic"):
        monkeypatch.setattr(f"ctr_dask.cluster.progress.time.{name}", lambda: now[0])
    return now


def work(progress, clock):
    session = Session(None, ClusterSettings(progress=progress))
    session.say("[bold]as written[/]")
    for _ in range(2):
        with session.stage("train", rows=np.int64(4000)) as stage:
            clock[0] += 2
            for _ in range(100):
                stage.advance(np.int64(10), np.float32(0.5), float("nan"))
    with pytest.raises(KeyError), session.stage("evaluate"):
        clock[0] += 1
        raise KeyError
    return session


def test_a_plain_line_for_each_finished_stage(clock, capsys):
    assert work("auto", clock).timings == {"train": 4, "evaluate": 1}
    line = "train: 1,000 rows, 500/s, 2.0 s, log loss 0.5000\n"
    assert capsys.readouterr() == ("", "[bold]as written[/]\n" + 2 * line)


def test_json_lines_are_strict_and_throttled(clock, capsys):
    work("json", clock)
    out, err = capsys.readouterr()
    events = [json.loads(line, parse_constant=pytest.fail) for line in err.splitlines()]
    kinds = ["message", *2 * ["start", "progress", "end"], "start", "end"]
    assert out == "" and [event["event"] for event in events] == kinds
    assert (events[2]["rows_per_second"], events[2]["seconds_left"]) == (5, 798)
    assert (events[3]["rows"], events[3]["log_loss"], events[3]["baseline"]) == (1000, 0.5, None)
    assert events[-1]["state"] == "failed"


def test_bars(clock, capsys):
    work("bars", clock)
    out, err = capsys.readouterr()
    text = re.sub(r"\x1b\[.*?[a-zA-Z]", "", err)
    assert out == "" and "[bold]as written[/]" in text
    assert re.search(r"train .* 1,000 rows, 500/s, 2.0 s", text)


def test_none(clock, capsys):
    work("none", clock)
    assert capsys.readouterr() == ("", "")


def test_brief_repeats_get_no_line(clock, capsys):
    session = Session(None, ClusterSettings())
    for name, seconds in [("train", 0.1), ("validate", 0.1), ("train", 0.2), ("train", 9)]:
        with session.stage(name):
            clock[0] += seconds
    assert capsys.readouterr().err == "train: 0.1 s\nvalidate: 0.1 s\ntrain: 9.0 s\n"
