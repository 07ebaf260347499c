"""Every feature, from the command line and from Python: python -m benchmarks.commands

Prints seconds and peak GB for whole processes, on generated rows: first each feature on a
Criteo-shaped log, then `run` and `predict` on logs of other shapes and forms. For the peer's
figures on the same features, see `benchmarks.rivals`, which --rivals runs afterwards.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.common import command, gigabytes, header, parser, row, work_folder
from benchmarks.harness import Measurement, measure
from benchmarks.shapes import SHAPES
from ctr_dask import generate_log

MODELS = ("adagrad", "ftrl", "fm", "ffm", "tree", "forest", "boosted", "multinomial")

# A command's arguments, and the same in Python. Later features use what earlier ones leave.
FEATURES = {
    "run": ("run {log} --out {model}", "run(log, model)"),
    "split": ("split {log} --out {parts}", "create_split(log, parts)"),
    "train": (
        "train {parts}/train.tsv --validation {parts}/validation.tsv --out {out}",
        "out_of_core_training(parts + '/train.tsv', parts + '/validation.tsv', out=out)",
    ),
    "evaluate": ("evaluate {model} {log}", "evaluate_predictor(model, log)"),
    "compare": (
        "compare {model} {model} {log} --set input.copies=allow",
        "compare(model, model, log, input={'copies': 'allow'})",
    ),
    "predict": ("predict {model} {log} --out {out}/p.csv", "predict(model, log, out + '/p.csv')"),
    "profile": ("profile {log}", "profile(log)"),
    "export": ("export {model} --out {out}/m.json", "export(model, out + '/m.json')"),
    "tune": ("tune {log} --out {out}", "tune(log, out)"),
    "run, parallel": (
        "run {log} --out {out} --strategy parallel",
        "run(log, out, strategy='parallel')",
    ),
    **{
        f"run, {name}": (
            f"run {{log}} --out {{out}} --model {name}",
            f"run(log, out, model={name!r})",
        )
        for name in MODELS
    },
    "run, linear": (
        "run {log} --out {out} --model linear --label label",
        "run(log, out, model='linear', label='label')",
    ),
}


def python(call: str, setup: str = "", **names: Any) -> Measurement:
    variables = "; ".join(f"{name} = {str(value)!r}" for name, value in names.items())
    return measure(
        [sys.executable, "-c", f"import ctr_dask; {variables}\n{setup}\nctr_dask.{call}"]
    )


def cell(cost: Measurement) -> str:
    return f"{cost.wall_seconds:.1f} s, {gigabytes(cost)}"


def time_features(folder: Path, sizes: list[int], only: list[str]) -> None:
    logs = {n: generate_log(folder / f"{n}.tsv", n).path for n in [5000, *sizes]}
    header("Feature", *(f"{n:,}, {way}" for n in sizes for way in ("command", "Python")))
    for name, (arguments, call) in FEATURES.items():
        if only and name != "run" and name not in only:
            continue
        cells = []
        for n, log in logs.items():
            paths = {"log": log} | {k: folder / f"{k}-{n}" for k in ("model", "parts", "out")}
            cells.append(cell(command(*(word.format(**paths) for word in arguments.split()))))
            cells.append(cell(python(call, **paths)))
        row(name, *cells[2:])  # The first log only has the kernels compiled.


def time_shapes(folder: Path, sizes: list[int], only: list[str]) -> None:
    header("Log", *(f"{n:,}, {verb}" for n in sizes for verb in ("run", "predict")), "MB a million")
    for name, write in SHAPES.items():
        if only and name not in only:
            continue
        cells = []
        for n in [5000, *sizes]:
            (place := folder / "shape").mkdir()
            log, model, scores = write(place, n), folder / "model", folder / "p.csv"
            if name == "DataFrame":
                load = "import pandas; frame = pandas.read_parquet(log)"
                costs = [
                    python("run(frame, model)", load, log=log, model=model),
                    python("load_predictor(model).predict(frame)", load, log=log, model=model),
                ]
            else:
                costs = [command("run", log, "--out", model)]
                costs.append(command("predict", model, log, "--out", scores))
            cells += map(cell, costs)
            size = sum(path.stat().st_size for path in place.rglob("*"))
            shutil.rmtree(place)
        row(name, *cells[2:], f"{size / n:.0f}")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs="+", default=[10**4, 10**6, 10**7])
    arguments.add_argument("--only", nargs="+", default=[], choices=[*FEATURES, *SHAPES])
    arguments.add_argument("--rivals", action="store_true")
    options = arguments.parse_args()
    print(f"--help: {min(command('--help').wall_seconds for _ in range(3)):.2f} s")
    for table, names in (time_features, FEATURES), (time_shapes, SHAPES):
        if not options.only or names.keys() & set(options.only):
            with work_folder(options.work) as folder:
                table(folder, options.rows, options.only)
    if options.rivals:
        for n in options.rows:
            subprocess.run(
                [sys.executable, "-m", "benchmarks.rivals", "--rows", str(n)], check=True
            )


if __name__ == "__main__":
    main()
