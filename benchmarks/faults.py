"""Kill workers and the client at seeded random moments, and compare with undisturbed runs.

    python -m benchmarks.faults

Exits with 1 if a model differs in any byte, a metric differs, or a run fails or hangs.
"""

import json
import math
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Client

from benchmarks import common
from ctr_dask import generate_log

PATIENCE = 300  # Seconds after which a run counts as hung.
STAGES = ("encode", "statistics", "train", "validate", "evaluate")
# A "lone client" has no cluster but its own. There are fewer of these than stages, and no common
# factor, so that going through both in step reaches every pair.
VICTIMS = ("worker", "client", "all workers", "lone client")
SETTINGS = {"train.epochs": 2, "train.checkpoint_seconds": 0.05, "features.bits": 18}

Event = dict[str, Any]


class Cluster:
    """`dask scheduler` and `dask worker` processes, each in a folder of its own."""

    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        self.folder, self.host, self.file = folder, host, folder / "scheduler.json"
        self.processes: list[subprocess.Popen[bytes]] = []

    @property
    def workers(self) -> list[subprocess.Popen[bytes]]:
        return [process for process in self.processes[1:] if process.poll() is None]

    def start(
        self, kind: str, *options: str, host: str | None = None, inside: Sequence[str] = ()
    ) -> subprocess.Popen[bytes]:
        """Start a scheduler or a worker, through the command `inside` if there is one."""
        home = self.folder / f"{kind}-{len(self.processes)}"
        home.mkdir(parents=True)
        command = [*inside, sys.executable, "-m", f"distributed.cli.dask_{kind}", *options]
        command += ["--scheduler-file", str(self.file), "--host", host or self.host]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--no-nanny", "--nthreads", "1"] if kind == "worker" else ["--port", "0"]
        env = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(home)}
        with open(home / "log.txt", "wb") as log:
            self.processes.append(subprocess.Popen(command, cwd=home, env=env, stderr=log))
        return self.processes[-1]

    def kill(self, *workers: subprocess.Popen[bytes]) -> None:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.wait()

    def wait(self) -> None:
        """Until the scheduler knows of just the living workers."""
        with Client(scheduler_file=str(self.file), set_as_default=False) as client:
            eventually(lambda: len(client.nthreads()) == len(self.workers))


@contextmanager
def cluster(folder: Path, workers: int = 2) -> Iterator[Cluster]:
    started = Cluster(folder)
    try:
        for kind in ("scheduler", *["worker"] * workers):
            started.start(kind)
        started.wait()
        yield started
    finally:
        started.kill(*started.processes)


def eventually(condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s")
        time.sleep(0.02)


class Watched:
    """A ctr-dask command whose progress is read as it runs."""

    def __init__(self, *arguments: Any, inside: Sequence[str] = ()) -> None:
        command = [*inside, sys.executable, "-m", "ctr_dask", *map(str, arguments)]
        self.process = subprocess.Popen(
            [*command, "--progress", "json", "--set", "cluster.dashboard=false"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.events: list[Event] = []
        self.other_lines: list[str] = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                if line.startswith("{"):
                    self.events.append(json.loads(line))
                else:
                    self.other_lines.append(line)

    def stages(self, event: str, name: str | None = None) -> list[Event]:
        return [e for e in list(self.events) if e["event"] == event and name in (None, e["stage"])]

    def said(self, text: str) -> bool:
        return any(text in event.get("text", "") for event in self.events)

    def reach(self, stage: str, turn: int = 0) -> None:
        """Wait until `stage` begins, having been through it `turn` times."""
        eventually(lambda: len(self.stages("start", stage)) > turn or not self._reader.is_alive())

    def end(self) -> int:
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self._reader.join()

    def succeed(self) -> "Watched":
        if self.end():
            raise RuntimeError("".join(self.other_lines)[-4000:])
        return self


def differences(first: Path, second: Path) -> list[str]:
    """What differs between two folders of results. Sums of metrics may differ by rounding."""
    names = [
        sorted({path.name for path in folder.iterdir()} - {".versions"})
        for folder in (first, second)
    ]
    if names[0] != names[1]:
        return [f"files {names[0]} and {names[1]}"]
    archives = (name for name in names[0] if name.endswith(".ctr"))
    found = [n for n in archives if (first / n).read_bytes() != (second / n).read_bytes()]
    metrics = (json.loads((folder / "metrics.json").read_bytes()) for folder in (first, second))
    return found + list(unlike(*({**each, "timings": None} for each in metrics)))


def unlike(first: Any, second: Any, where: str = "metrics") -> Iterator[str]:
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        for key in first:
            yield from unlike(first[key], second[key], f"{where}.{key}")
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for at, pair in enumerate(zip(first, second, strict=True)):
            yield from unlike(*pair, f"{where}[{at}]")
    elif first != second:
        floats = isinstance(first, float) and isinstance(second, float)
        if not (floats and math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12)):
            yield f"{where}: {first!r:.40} and {second!r:.40}"


class Fault(NamedTuple):
    """Who was killed in which stage, what the run did about it, and what came out differently."""

    model: str
    victim: str
    stage: str
    remedy: str
    differences: list[str]


def faults(
    on: Cluster, log: Path, folder: Path, trials: int, seed: int, models: Sequence[str] = ("sgd",)
) -> Iterator[Fault]:
    """Disturb `trials` runs on `log`, and compare each with a run on this machine alone."""
    draw = random.Random(seed)
    stages, joined = draw.sample(STAGES, len(STAGES)), ("--scheduler", on.file)
    settings = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    blocksize = log.stat().st_size // 12

    def run(model: str, name: str, *options: Any) -> Watched:
        usual = "--model", model, "--blocksize", blocksize, *settings
        return Watched("run", log, "--out", folder / name, *usual, *options)

    calm = {model: run(model, model).succeed() for model in models}
    for trial in range(trials):
        model, name = draw.choice(models), f"trial-{trial}"
        victim, stage = VICTIMS[trial % len(VICTIMS)], stages[trial % len(stages)]
        where = () if victim == "lone client" else joined
        turn, usual = draw.choice(list(enumerate(calm[model].stages("end", stage))))
        disturbed = run(model, name, *where)
        disturbed.reach(stage, turn)
        time.sleep(draw.uniform(0, usual["seconds"]))
        stage = disturbed.stages("start")[-1]["stage"]
        if victim.endswith("client"):
            disturbed.process.kill()
            disturbed.end()
            disturbed = run(model, name, *where, "--resume")
        else:
            killed = on.workers if victim == "all workers" else [draw.choice(on.workers)]
            on.kill(*killed)
            for _ in killed:
                on.start("worker")
        disturbed.succeed()
        on.wait()
        remedies = {"Rebuilding": "rebuilt", "Resuming": "resumed", "no checkpoint": "began again"}
        remedy = ", ".join(word for text, word in remedies.items() if disturbed.said(text))
        yield Fault(model, victim, stage, remedy, differences(folder / model, folder / name))


def main() -> int:
    parser = common.parser(__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--rows", type=int, default=150_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=["sgd", "ftrl", "fm"])
    given = parser.parse_args()
    failed = 0
    with common.work_folder(given.work) as folder, cluster(folder / "cluster") as on:
        log = generate_log(folder / "log.tsv", given.rows, given.seed).path
        common.header("model", "killed", "during", "the run then", "result")
        for *cells, found in faults(on, log, folder, given.trials, given.seed, given.models):
            common.row(*cells, "; ".join(found[:3]) or "the same")
            failed += bool(found)
    print(f"\n{given.trials - failed} of {given.trials} equal the undisturbed run.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
