"""Timing a whole command, the same way for both sides of a comparison."""

import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.025
SAMPLES_PER_CENSUS = 20  # Finding children reads every process on the machine, so it is rarer.


class Measurement(NamedTuple):
    """What a command cost. `peak_bytes` is the highest sampled sum of resident memory."""

    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str


def measure(
    command: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    statuses: Sequence[int] = (0,),
) -> Measurement:
    """Run `command` to its end, with `env` added to the environment; raise if it fails.

    Time and memory include the processes it starts. Measure one command at a time.
    """
    environment = {**os.environ, **(env or {})}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Users have their bytecode cached.
    peak, over = 0, threading.Event()

    def sample(pid: int) -> None:
        nonlocal peak
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            for tick in count():
                if tick % SAMPLES_PER_CENSUS == 0:
                    tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(map(_resident, tree)))
                if over.wait(SAMPLE_SECONDS):
                    return

    before, started = os.times(), time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        sampler = threading.Thread(target=sample, args=[process.pid])
        sampler.start()
        try:
            stdout, stderr = process.communicate()
            wall, after = time.perf_counter() - started, os.times()
        finally:
            process.terminate()
            over.set()
            sampler.join()
    if process.returncode not in statuses:
        shown = " ".join(map(str, command))
        raise RuntimeError(f"`{shown}` exited with {process.returncode}:\n{stderr[-4000:]}")
    user = after.children_user - before.children_user
    return Measurement(wall, user + after.children_system - before.children_system, peak, stdout)


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0
