"""The command line: arguments in, workflow calls out.

Each command imports what it needs only when it runs, so that help and mistakes answer at once.
"""

import errno
import functools
import gc
import io
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ctr_dask.errors import InputError, scrub

if TYPE_CHECKING:
    from ctr_dask.metrics.results import Results

Command = Callable[..., Any]

DATA = click.argument("data", nargs=-1, required=True, callback=lambda _, __, paths: list(paths))
MODEL = click.argument("model_dir", metavar="DIR")
AS_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
RESUME = click.option("--resume", is_flag=True, help="Go on from an interrupted run's checkpoint.")

# Options that are short names for settings, each with its click parameters.
READING = {
    "label": {"metavar": "COLUMN", "help": "The column to predict."},
    "trials": {"metavar": "COLUMN", "help": "For rows of counts: the column of impressions."},
    "clicks": {"metavar": "DATA", "multiple": True, "help": "Take labels from this log of clicks."},
    "on": {"metavar": "COLUMN", "help": "What ties a click to its impression."},
    "rows": {"type": int, "metavar": "N", "help": "Read only the first N rows."},
    "blocksize": {"metavar": "SIZE", "help": "Text per partition, such as 32MiB."},
    "workers": {"type": int, "metavar": "N", "help": "Local worker processes to start."},
    "scheduler": {"metavar": "ADDRESS", "help": "Join this Dask scheduler, or scheduler file."},
    "scratch": {"metavar": "DIR", "help": "Where to keep temporary files."},
    "progress": {"type": click.Choice(["auto", "bars", "json", "none"]), "help": "On stderr."},
    "performance_report": {"metavar": "FILE", "help": "Save Dask's performance report."},
}
SEED = {"seed": {"type": int, "metavar": "N", "help": "Seeds the split and the training order."}}
TRAINING = {
    "model": {"metavar": "NAME", "help": "sgd (the default), auto, ftrl, fm, ffm, boosted, ..."},
    **SEED,
    "strategy": {"type": click.Choice(["sequential", "parallel"]), "help": "How workers train."},
    "cache": {"metavar": "DIR", "help": "Keep the encoded log here for later runs."},
    "refit": {"is_flag": True, "help": "After scoring, train the saved model on all rows."},
}


def out_option(metavar: str, text: str, **extra: Any) -> Callable[[Command], Command]:
    path = click.Path(path_type=Path)
    return click.option(
        "--out", type=path, metavar=metavar, help=text, **extra or {"required": True}
    )


def with_settings(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Add --config, --set and the options of `groups`. The command gets them as `settings`."""
    shortcuts = {name: spec for group in groups for name, spec in group.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(config: str | None, assignments: tuple[str, ...], **given: Any) -> Any:
            from ctr_dask.settings.loading import load_settings, parse_assignments

            options = {name: given.pop(name) for name in shortcuts}
            options = {
                name: value for name, value in options.items() if value is not False and value != ()
            }
            settings = load_settings(load_settings(config, parse_assignments(assignments)), options)
            return command(settings=settings, **given)

        for name, spec in reversed(shortcuts.items()):
            click.option(f"--{name.replace('_', '-')}", **spec)(wrapper)
        text = "Change one setting. Can be repeated."
        click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help=text)(wrapper)
        text = "Settings: a TOML file, or a built-in name such as avazu."
        return click.option("--config", metavar="FILE", help=text)(wrapper)

    return decorate


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ctr-dask")
def cli() -> None:
    """Calibrated click models from logs larger than memory. Try: ctr-dask demo"""


@cli.command()
@out_option("DIR", "The folder for the log and the results.", default="ctr-dask-demo")
@with_settings(TRAINING, READING)
def demo(out: Path, settings: Any) -> None:
    """Generate a log, run it, and say where the report is."""
    from ctr_dask.generate.log import generate_log
    from ctr_dask.workflow.fitting import run

    log = generate_log(out / "generated.tsv", settings.input.rows or 500_000, settings.seed)
    click.echo(f"Generated {log.rows:,} rows in {log.path}.", err=True)
    _show(run(log.path, out, settings).metrics, [str(log.path)], out)


@cli.command("run")
@DATA
@out_option("DIR", "The folder for the model, metrics and report.")
@with_settings(TRAINING, READING)
@RESUME
def run_command(data: list[str], out: Path, resume: bool, settings: Any) -> None:
    """Split a log, train, evaluate and report."""
    from ctr_dask.workflow.fitting import run

    _show(run(data, out, settings, resume=resume).metrics, data, out)


@cli.command()
@DATA
@click.option(
    "--validation", metavar="DATA", multiple=True, help="Rows to choose and calibrate on."
)
@click.option("--from", "start", metavar="DIR", help="Continue the model of an earlier run.")
@out_option("DIR", "The folder for the model, metrics and report.")
@with_settings(TRAINING, READING)
@RESUME
def train(
    data: list[str], validation: Any, start: str | None, out: Path, resume: bool, settings: Any
) -> None:
    """Train on a log, without holding out test rows."""
    from ctr_dask.workflow.fitting import out_of_core_training

    held_out = list(validation) or None
    predictor = out_of_core_training(data, held_out, settings, out=out, start=start, resume=resume)
    if predictor.results.get("already_learned"):
        click.echo(f"The model has already learned these rows, and stays as it is in {out}.")
    else:
        _show(predictor.results, data, out)


@cli.command("backtest")
@DATA
@out_option("DIR", "The folder for the metrics and the report.")
@click.option("--every", metavar="LENGTH", help="A period: 1d (the default), 6h, 1w, or file.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Score only the last N periods.")
@click.option(
    "--retrain",
    type=click.IntRange(0),
    default=1,
    metavar="N",
    help="Also retrain for the last N (1).",
)
@AS_JSON
@with_settings({name: spec for name, spec in TRAINING.items() if name != "refit"}, READING)
def backtest_command(data: list[str], out: Path, as_json: bool, settings: Any, **how: Any) -> None:
    """Go through a log in time order: score a period, then learn it."""
    from ctr_dask.report.backtest import print_backtest
    from ctr_dask.workflow.backtesting import backtest

    found = backtest(data, out, settings, **how)
    (_print_json if as_json else print_backtest)(found.metrics)
    click.echo(f"Report: {found.report}", err=as_json)


@cli.command("history")
@MODEL
@AS_JSON
def history_command(model_dir: str, as_json: bool) -> None:
    """List the versions of the model in a folder."""
    from ctr_dask.report.history import print_history
    from ctr_dask.workflow.versions import history

    (_print_json if as_json else print_history)(history(model_dir))


@cli.command("rollback")
@MODEL
@click.option("--to", type=int, metavar="VERSION", help="By default, the one last replaced.")
def rollback_command(model_dir: str, to: int | None) -> None:
    """Make an earlier version of the model current again, with its training state."""
    from ctr_dask.workflow.versions import rollback

    click.echo(f"{model_dir} now holds version {rollback(model_dir, to)['version']}.")


@cli.command()
@DATA
@out_option("DIR", "The folder for the train, validation and test files.")
@with_settings(SEED, READING)
def split(data: list[str], out: Path, settings: Any) -> None:
    """Write a log's training, validation and test rows to three files."""
    from ctr_dask.workflow.splitting import create_split

    click.echo(create_split(data, out, settings).describe())


@cli.command("tune")
@DATA
@out_option("DIR", "The folder for the best model, its settings and the report.")
@with_settings(TRAINING, READING)
def tune_command(data: list[str], out: Path, settings: Any) -> None:
    """Search for the best model and parameters."""
    from ctr_dask.workflow.tuning import tune

    _show(tune(data, out, settings).metrics, data, out)


@cli.command("predict")
@MODEL
@DATA
@out_option("FILE", "A .csv or .parquet file.")
@with_settings(READING)
def predict_command(model_dir: str, data: list[str], out: Path, settings: Any) -> None:
    """Write a saved model's prediction for each row of a log, in order."""
    from ctr_dask.workflow.prediction import predict

    click.echo(predict(model_dir, data, out, settings).describe())


@cli.command("profile")
@DATA
@AS_JSON
@out_option("FILE", "Also write the profile as an HTML page.", default=None)
@with_settings(READING)
def profile_command(data: list[str], as_json: bool, out: Path | None, settings: Any) -> None:
    """Describe a log's columns."""
    from ctr_dask.report.profile import print_profile
    from ctr_dask.workflow.profiling import profile

    (_print_json if as_json else print_profile)(profile(data, out, settings))


@cli.command("export")
@MODEL
@out_option("FILE", "The file to write.")
def export_command(model_dir: str, out: Path) -> None:
    """Write a model in a plain format, for scoring in another language."""
    from ctr_dask.workflow.exporting import export

    click.echo(f"Wrote {export(model_dir, out)}")


@cli.command()
@MODEL
@DATA
@AS_JSON
@with_settings(READING)
def evaluate(model_dir: str, data: list[str], as_json: bool, settings: Any) -> None:
    """Measure a saved model on a labelled log."""
    from ctr_dask.report.terminal import print_evaluation
    from ctr_dask.workflow.evaluation import evaluate_predictor

    evaluation = evaluate_predictor(model_dir, data, None, settings)
    _print_judgement(print_evaluation, evaluation, as_json)


@cli.command("compare")
@click.argument("paths", metavar="OLD NEW DATA...", nargs=-1)
@click.option("--scores", metavar="FILE", help="In place of OLD: a probability for each row.")
@AS_JSON
@with_settings(READING)
def compare_command(paths: list[str], scores: str | None, as_json: bool, settings: Any) -> int:
    """Compare two saved models. Exits with 1 unless NEW is shown fit to replace OLD."""
    if len(paths) < (2 if scores else 3):
        raise click.UsageError("Give OLD NEW DATA..., or --scores FILE NEW DATA...")
    from ctr_dask.report.terminal import print_comparison
    from ctr_dask.workflow.comparing import compare

    old, (new, *data) = (None, paths) if scores else (paths[0], paths[1:])
    comparison = compare(old, new, data, settings, scores=scores)
    _print_judgement(print_comparison, comparison, as_json)
    return 0 if comparison["ship"] else 1


@cli.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--rows", type=click.IntRange(1), required=True, metavar="N", help="Rows a file.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Picks the model.")
@click.option("--click-rate", type=float, help="By default 0.256, or with --days 0.005.")
@click.option("--day", type=click.IntRange(0), default=0, help="Later days drift from day 0.")
@click.option("--days", type=click.IntRange(1), help="Write an ad log: a folder with a file a day.")
@click.option("--classes", type=click.IntRange(2), help="Values of the label.")
def generate(path: Path, rows: int, seed: int, **options: Any) -> None:
    """Write a log whose labels come from a planted model: Criteo-shaped, or of ads by day."""
    from ctr_dask.generate.ads import generate_ad_log
    from ctr_dask.generate.log import generate_log

    options = {name: value for name, value in options.items() if value is not None}
    if options.keys() >= {"days", "classes"}:
        raise click.UsageError("An ad log has only clicks. Leave out --days or --classes.")
    log: Any = (generate_ad_log if "days" in options else generate_log)(path, rows, seed, **options)
    click.echo(
        f"Wrote {log.rows:,} rows to {log.path}, with a click rate of {log.click_rate:.4f}.\n"
        f"The planted model's log loss is {log.log_loss:.5f}."
    )


def _show(results: "Results", data: list[str], out: Path) -> None:
    from ctr_dask.common.outputs import BEST_FILE, REPORT_FILE
    from ctr_dask.report.page import repeat_command
    from ctr_dask.report.terminal import print_results

    print_results(results)
    if "search" in results:
        command = repeat_command(results, [scrub(path) for path in data], str(out / BEST_FILE))
        click.echo(f"To train the winner alone: {command}")
    click.echo(f"Report: {out / REPORT_FILE}")


def _print_judgement(print_tables: Callable[[Any], None], result: Any, as_json: bool) -> None:
    from ctr_dask.workflow.logs import skipped_line

    (_print_json if as_json else print_tables)(result)
    if result.get("skipped") and not as_json:
        click.echo(skipped_line(result["skipped"], result["skipped_file"], "left out"))


def _print_json(result: Any) -> None:
    click.echo(json.dumps(result, indent=1))


def dispatch(arguments: list[str]) -> int:
    """Run a command and give its exit status: 2, after one message, for a user's mistake."""
    try:
        return cli(arguments, "ctr-dask", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        click.echo(scrub(shown.getvalue()), err=True, nl=False)
        return error.exit_code
    except click.Abort:
        message, status = "Interrupted. Earlier results are as they were.", 130
    except InputError as error:
        message, status = f"Error: {error.args[0]}", 2
    except Exception as error:
        if not (cause := _lack(error)):
            raise
        message, status = f"Error: {cause}", 2
    click.echo(scrub(message), err=True)
    return status


def _lack(error: Exception) -> str | None:
    """What to say if the machine, and not the program, is the cause of `error`."""
    number = getattr(error, "errno", None)
    # Python has no class for a thread whose stack finds no room, and Arrow none for its own.
    no_thread = re.search("can't start new thread|Failed to launch worker thread", str(error))
    if isinstance(error, MemoryError) or number == errno.ENOMEM or no_thread:
        return (
            "Out of memory. Lower --blocksize, cluster.threads or features.bits, "
            "or allow the job more."
        )
    if not isinstance(error, OSError):
        return None
    full = number in (errno.ENOSPC, errno.EDQUOT)
    remedy = " Make room, or name another disk with --scratch or --out." if full else ""
    return f"{str(error).removeprefix(f'[Errno {number}] ')}.{remedy}"


def main() -> None:
    # Dask's threads already use every core.
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Arrow's allocator would hand each block's memory back, for the system to clear it again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")
    # Imports make millions of objects, and the collector would look through them again and again.
    gc.set_threshold(200_000, 20, 20)
    status = dispatch(sys.argv[1:])
    gc.freeze()  # Spares the interpreter a last collection on its way out.
    sys.exit(status)
