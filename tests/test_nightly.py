"""docs/nightly.md runs as it is written, and its update can be killed at any moment."""

import json
import os
import random
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pandas as pd

from ctr_dask import history, load_predictor

PAGE = (Path(__file__).parent.parent / "docs/nightly.md").read_text(encoding="utf-8")
SMALLER = PAGE.replace("--rows 70000", "--rows 4000 --click-rate 0.05").replace(", 8000)", ", 0)")
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", SMALLER, re.DOTALL)


def test_the_page_runs_and_the_service_always_has_a_whole_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, backtest, cron, service, undo = (text for _, text in BLOCKS)

    def run(block):
        for line in block.splitlines():
            status, _, err = cli(*shlex.split(line)[1:])
            assert status == 0, f"{line}\n{err}"

    run(first + backtest)
    assert len(json.loads(Path("backtest/metrics.json").read_text())["periods"]) == 3
    names = {"__name__": "service"}
    exec(service, names)
    threading.Thread(target=names["server"].serve_forever, daemon=True).start()
    row = pd.read_csv("ads/2026-01-12.csv", nrows=1).drop(columns="click").to_dict("records")[0]

    def served():
        url = f"http://127.0.0.1:{names['server'].server_port}"
        with build_opener(ProxyHandler({})).open(url, json.dumps(row).encode()) as answer:
            return json.load(answer)["probability"]

    line = cron.split("&& ")[1].replace("\\%", "%").replace("yesterday", "2026-01-10")
    update = ["sh", "-c", "exec " + line.replace("ctr-dask", f"{sys.executable} -m ctr_dask")]
    with names["server"]:
        old, answers = served(), []
        for seed in 1, 2:
            with subprocess.Popen(
                update, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as job:
                # Until it starts to write, a kill finds nothing to break.
                before = set(os.listdir("model"))
                while job.poll() is None and set(os.listdir("model")) <= before:
                    time.sleep(0.002)
                time.sleep(random.Random(seed).uniform(0, 0.05 * seed**2))
                job.kill()
            answers.append(served())
        assert subprocess.run(update, capture_output=True).returncode == 0
        new = served()
        assert new == load_predictor("model").predict_one(row) != old
        assert set(answers) <= {old, new}
        assert [each["logs"][-1] for each in history("model")] == [
            "2026-01-09.csv",
            "2026-01-10.csv",
        ]
        run(undo)
        assert served() == old
        names["server"].shutdown()
