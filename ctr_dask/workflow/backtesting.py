"""Replaying a nightly job on a log's past: score a period, then learn it."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ctr_dask.checks.baseline import Baseline
from ctr_dask.checks.copies import HARMLESS_SHARE
from ctr_dask.checks.learned import LearnedLog, LearnedLogs
from ctr_dask.checks.novelty import SeenTokens
from ctr_dask.checks.shifts import baseline_after
from ctr_dask.cluster.process import uninterrupted
from ctr_dask.common.atomic import replacing_all
from ctr_dask.common.outputs import (
    METRICS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    SKIPPED_FILE,
)
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.filters import Parts, picked
from ctr_dask.errors import InputError
from ctr_dask.features.rows import Rows
from ctr_dask.logs.names import listing
from ctr_dask.logs.pieces import BadRow, write_bad_rows
from ctr_dask.metrics.results import Metrics, Shift
from ctr_dask.predictor import Predictor
from ctr_dask.report.backtest import render_backtest
from ctr_dask.scoring.recalibration import Calibrated
from ctr_dask.selection.search import fit
from ctr_dask.selection.space import grid_candidates
from ctr_dask.settings import SplitSettings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.training.family import Candidate
from ctr_dask.training.problem import Problem
from ctr_dask.training.validation import judge_for
from ctr_dask.workflow.checking import shifts_of
from ctr_dask.workflow.conclusion import conclude
from ctr_dask.workflow.continuing import Earlier, SavedState
from ctr_dask.workflow.fitting import Folder, settings_and_families
from ctr_dask.workflow.job import Job, do_job
from ctr_dask.workflow.outputs import output_folder
from ctr_dask.workflow.periods import FIRST_MODEL, RETRAINED, Scores, score_period
from ctr_dask.workflow.pooling import pooled_link
from ctr_dask.workflow.request import Request
from ctr_dask.workflow.schedule import Schedule
from ctr_dask.workflow.updating import calibrated, recalibrate

CHECKED_ROWS = 1 << 13


@dataclass(frozen=True)
class Backtest:
    """What `backtest` found: the content of metrics.json, and the report's path."""

    metrics: dict[str, Any] = field(repr=False)
    report: Path | None

    @property
    def periods(self) -> list[dict[str, Any]]:
        return self.metrics["periods"]

    def table(self) -> Any:
        """A DataFrame with a row a period."""
        import pandas as pd

        return pd.DataFrame(self.periods).set_index("start").select_dtypes("number")


def backtest(
    data: Any,
    out: Folder | None = None,
    config: Config = None,
    *,
    every: str | float | None = None,
    last: int | None = None,
    retrain: int = 1,
    **options: Any,
) -> Backtest:
    """Go through a log in time order, scoring each period and then learning it as `start=` would.

    Parameters
    ----------
    every
        A period's length, such as "1d" (the default), "6h" or "1w"; or "file", which is what a log
        without a time column gets. ``split={"column": ...}`` names the column of times, or one of
        numbers.
    last
        Score only so many periods. The first model learns all before them.
    retrain
        For so many of the last periods, also score a model trained afresh on all before it.
    data, out, config, **options
        As for `run`. `out` gets metrics.json, report.html and settings.toml, and no model.
    """
    settings, named = settings_and_families(config, options)
    family, folder = named(settings.model.name), Path(out) if out else None
    if family.task != "binary":
        raise InputError(f"A backtest is for click models, and {family.name} is not one.")
    if (last is not None and last < 1) or retrain < 0:
        raise InputError("Give a --last of at least 1, and a --retrain of at least 0.")
    if folder and (folder / MODEL_FILE).exists():
        raise InputError(
            f"{folder} holds a model, whose report would be lost. Choose another --out."
        )
    schedule = Schedule(None if every is None else str(every), last, settings.split.column)
    # Validation rows come from all over the first periods, as they do in `train`.
    hashed = SplitSettings(ratios=settings.split.ratios, keys=settings.split.keys)
    training = load_settings(settings.model_copy(update={"split": hashed}), {"refit": False})
    candidates = grid_candidates(training, family)
    request = Request(
        data, training, candidates, folder, tested=False, direct=True, schedule=schedule
    )

    def work(job: Job) -> Backtest:
        replay = _Replay(job, schedule)
        metrics = replay.run(retrain)
        settled = replay.problem.settings.model_copy(update={"split": settings.split})
        metrics["settings"] = settled.portable()
        if folder:
            texts = {METRICS_FILE: json.dumps(metrics, indent=1) + "\n"}
            texts |= {SETTINGS_FILE: settled.to_toml(), REPORT_FILE: render_backtest(metrics)}
            _write(folder, texts, job)
        return Backtest(metrics, folder and folder / REPORT_FILE)

    with output_folder(folder):
        return do_job(request, work)


class _Replay:
    """The model as each night would leave it, beginning with one of the job's own rows."""

    def __init__(self, job: Job, schedule: Schedule) -> None:
        self.job, self.schedule, self.starts = job, schedule, schedule.starts()
        trial = fit(job.problem, job.request.candidates)
        self.model, self.saved = conclude(job, trial)
        self.problem = job.problem.with_settings(trial.settings)
        self.candidate: Candidate[Any] = trial.settled
        self.notes = [*job.notes, *trial.notes]
        if self.saved is None:
            self.notes.append(
                f"{self.model.name} cannot continue training, so it was retrained each time."
            )

    def run(self, retrain: int) -> dict[str, Any]:
        schedule, first, problem = self.schedule, self.model, self.problem
        like = SeenTokens.none(problem.encoding, first.baseline, schedule.whole.n_rows)
        seen = self._rows(0, schedule.first).scan("statistics", SeenTokens.of, like)
        scores, n_periods = (
            Scores(problem.encoding, like, schedule.whole.values()),
            len(self.starts),
        )
        # With the same thresholds throughout, or the periods' summaries would not merge.
        usual = judge_for(problem, first.prior)
        usual = replace(
            usual, settings=usual.settings.model_copy(update={"thresholds": usual.thresholds})
        )
        unlearned: list[str] = []
        for at in range(schedule.first, n_periods):
            problem.session.say(f"Period {self.starts[at]}")
            rows, judge = self._rows(at, at + 1), replace(usual, prior=self.model.prior)
            learned = self._with_period(rows, at)
            rivals = {} if self.model is first else {FIRST_MODEL: calibrated(first)}
            if self.saved and at > schedule.first and at >= n_periods - retrain:
                rivals[RETRAINED] = self._retrained(at)
            found = score_period(rows, schedule.periods[at], self.model, rivals, seen, judge)
            seen = seen.merge(found.pop("seen"))
            args = self.model, schedule.periods[at].rows, judge.result(found["all"])
            shifts, baseline = rows.on_sample(
                "statistics", _checked, *args, rows=int(CHECKED_ROWS / rows.share)
            )
            scores.add(self.starts[at], found, judge, shifts)
            if any(each["broken"] for each in shifts) and problem.settings.input.shifted != "allow":
                unlearned.append(str(self.starts[at]))
            elif at + 1 < n_periods:
                self._learn(at, rows, found)
                self.model = replace(self.model, baseline=baseline, learned=learned)
        if unlearned:
            self.notes.append(
                "As in a nightly job, what looks like a broken feed was not learned: "
                f"{listing(unlearned)}. If the change is real, set input.shifted=allow."
            )
        about = {key: first.results[key] for key in ("task", "label", "model", "params", "data")}
        before = sum(each.rows for each in schedule.periods[: schedule.first])
        return about | {
            "time_column": schedule.column,
            "every": schedule.every if schedule.column else "file",
            "first_model": {"periods": schedule.first, "rows": before},
            **scores.result(),
            "pilot": first.results["pilot"],
            "notes": self.notes,
            "timings": problem.session.timings,
        }

    def _rows(self, first: int, stop: int) -> Dataset:
        source, filters = self.schedule.rows(first, stop)
        return Dataset(source, replace(self.problem.train.splitter, total=source.n_rows), filters)

    def _with_period(self, rows: Dataset, at: int) -> LearnedLogs:
        """The model's logs and this period, whose rows must not be among them already."""
        sample = rows.encoded.sketch.contents
        own = replace(sample, rows=sample.rows.take(picked(rows.filters, sample.rows)))
        learned = self.model.learned.overlap(own)
        if learned.share >= HARMLESS_SHARE and self.problem.settings.input.copies != "allow":
            raise InputError(
                f"Period {self.starts[at]}: earlier periods hold {learned}, so its scores would be "
                "better than new rows get. Give each row once, or go ahead with "
                "--set input.copies=allow."
            )
        n_rows = self.schedule.periods[at].rows
        return self.model.learned.adding(LearnedLog.of(own, n_rows, own.rows, n_rows))

    def _learn(self, at: int, rows: Dataset, found: dict[str, Any]) -> None:
        if self.saved is None:
            self.model = replace(self.model, **self._retrained(at + 1)._asdict())
            return
        train = rows.downsampled(self.problem.settings.train.keep_nonclicks)
        problem = Problem(
            self.problem.settings, train, None, start=self.saved.start(rows.source.encoding)
        )
        trial = fit(problem, [self.candidate])
        link, evidence = recalibrate(problem, trial.model, Earlier(self.model, self.saved), found)
        assert trial.state is not None
        self.model = replace(self.model, scorer=trial.model, link=link, prior=trial.prior)
        self.saved = SavedState.of(trial.state, self.model, problem.settings, evidence)

    def _retrained(self, stop: int) -> Calibrated:
        """What `train` makes of all periods before `stop`, with the first model's settings."""
        rows, first = self._rows(0, stop), self.problem

        def like(part: Dataset) -> Dataset:
            (rule,) = (each for each in part.filters if isinstance(each, Parts))
            return rows.parts(*rule.parts).downsampled(part.nonclicks)

        problem = Problem(
            first.settings, like(first.train), first.validation and like(first.validation)
        )
        trial = fit(problem, [self.candidate])
        link = pooled_link(problem, trial) or trial.link(problem)
        return Calibrated(trial.model, link)


def _checked(
    sample: Rows, model: Predictor, n_rows: int, metrics: Metrics
) -> tuple[list[Shift], Baseline]:
    """How a period differs from the model's rows, and the baseline once it is among them."""
    baseline = baseline_after(model.baseline, sample, model.encoding, n_rows)
    return shifts_of(model, sample, n_rows, metrics), baseline


def _write(folder: Path, texts: dict[str, str], job: Job) -> None:
    log = job.logs[0]
    with replacing_all(
        [folder / n for n in (SKIPPED_FILE, *texts)], shield=uninterrupted
    ) as drafts:
        if log.n_skipped:
            write_bad_rows(drafts[0], (BadRow(*row) for row in log.skipped()))
        for draft in drafts[1:]:
            draft.write_text(texts[draft.name], encoding="utf-8")
