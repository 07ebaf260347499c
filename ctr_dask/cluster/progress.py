"""A stage's progress, and the ways of showing it on standard error."""

import json
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

BRIEF_SECONDS = 2
LAST_STAGES = ("evaluate", "predict", "profile", "split", "write")
SCORING_SHARE = 0.1  # Roughly what scoring the validation rows takes of an epoch's time.


class Stage:
    """One run through a step of the work. Any thread may advance it.

    Attributes
    ----------
    detail
        Where it has got to, such as "epoch 2 of up to 4".
    estimated
        Whether its rows are worked out from the split's shares, and not counted.
    """

    def __init__(self, name: str, total: int | None, changed: Callable[["Stage"], None]) -> None:
        self.name, self.total, self.rows = name, total, 0
        self.log_loss: float | None = None
        self.baseline: float | None = None
        self.state, self.detail, self.estimated = "running", "", False
        self._changed = changed
        self._lock = threading.Lock()
        self._started = time.perf_counter()
        self._ended: float | None = None

    def advance(
        self, rows: int, log_loss: float | None = None, baseline: float | None = None
    ) -> None:
        """Count `rows` more as done; note the running log loss and the constant's, if given."""
        with self._lock:
            self.rows += int(rows)
            if log_loss is not None:
                self.log_loss = _finite(log_loss)
            if baseline is not None:
                self.baseline = _finite(baseline)
        self._changed(self)

    def end(self, state: str) -> None:
        self._ended, self.state = time.perf_counter(), state

    @property
    def seconds(self) -> float:
        return (self._ended or time.perf_counter()) - self._started

    def to_dict(self) -> dict[str, Any]:
        rate = self.rows / max(self.seconds, 1e-6)
        left = None
        if self.state == "running" and self.total and rate:
            left = round(max(0, self.total - self.rows) / rate, 1)
        return {
            "stage": self.name,
            "state": self.state,
            "detail": self.detail,
            "rows": self.rows,
            "estimated": self.estimated,
            "total_rows": self.total,
            "seconds": round(self.seconds, 3),
            "rows_per_second": round(rate),
            "seconds_left": left,
            "log_loss": self.log_loss,
            "baseline": self.baseline,
        }

    def figures(self) -> str:
        """Rows, rate, time and loss, as far as they are known."""
        now = self.to_dict()
        rows = f"{'about ' * self.estimated}{self.rows:,} rows"
        parts = [self.detail] if self.detail else []
        parts += [rows, f"{now['rows_per_second']:,}/s"] if self.rows else []
        left = now["seconds_left"]
        parts.append(f"{self.seconds:.1f} s" if left is None else f"{left:.0f} s left")
        if self.log_loss is not None:
            parts.append(f"log loss {self.log_loss:.4f}")
        return ", ".join(parts)


@dataclass
class Outlook:
    """What is known of a whole job, beyond its stages.

    Attributes
    ----------
    losses
        The best validation loss after each epoch of the latest training.
    one_training
        Whether only an evaluation follows that training, so that the job's end can be foreseen.
    report
        The report's path, once it is written.
    """

    epoch: int = 0
    most_epochs: int = 0
    losses: list[float | None] = field(default_factory=list)
    one_training: bool = False
    report: str | None = None

    def begin_epoch(self, epoch: int, most: int) -> None:
        self.epoch, self.most_epochs = epoch, most
        del self.losses[epoch - 1 :]
        self.losses += [None] * (epoch - 1 - len(self.losses))  # As after resuming.

    def end_epoch(self, losses: Iterable[float | None]) -> None:
        self.losses.append(min((x for x in losses if x and math.isfinite(x)), default=None))

    def describe(self, stage: str) -> str:
        several = stage == "train" and self.most_epochs > 1
        return f"epoch {self.epoch} of up to {self.most_epochs}" if several else ""

    def time_left(self, stages: Sequence[Stage]) -> tuple[str, float] | None:
        """Seconds until the job ends, and whether that is "about", "up to" or "at least"."""
        if not stages:
            return None
        name, left = stages[-1].name, stages[-1].to_dict()["seconds_left"]
        if left is None:  # It has only begun, but may take as long as the last time.
            if not (alike := [stage.seconds for stage in stages[:-1] if stage.name == name]):
                return None
            left = max(alike[-1] - stages[-1].seconds, 0)
        if name in LAST_STAGES:
            return "about", left
        if name == "trees":  # Boosting mostly stops well before its last tree.
            return "these trees: up to", left
        if name not in ("train", "validate") or not self.epoch:
            return "at least", left
        seconds = {stage.name: stage.seconds for stage in stages}
        seconds[name] += left
        scoring = seconds.get("validate", SCORING_SHARE * seconds.get("train", 0))
        epochs = self.most_epochs - self.epoch
        left += epochs * (seconds.get("train", 0) + scoring) + 2 * scoring
        return "at least" if not self.one_training else "up to" if epochs else "about", left


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None  # JSON has no NaN.


class Display:
    """Shows nothing."""

    def started(self, stage: Stage) -> None:
        """A stage has begun."""

    def advanced(self, stage: Stage) -> None:
        """A stage has done more rows."""

    def ended(self, stage: Stage) -> None:
        """A stage is done, or has failed."""

    def say(self, text: str) -> None:
        """Something the user should know."""


class Lines(Display):
    """A line for each finished stage, as suits a log file, but none for a brief repeat."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def ended(self, stage: Stage) -> None:
        news = stage.name not in self._shown or stage.seconds >= BRIEF_SECONDS
        if stage.state == "done" and news:
            self._shown.add(stage.name)
            self.say(f"{stage.name}: {stage.figures()}")

    def say(self, text: str) -> None:
        _write_line(text)


class JsonEvents(Display):
    """An object a line: as a stage starts and ends, and up to once a second in between."""

    def __init__(self) -> None:
        self._next = 0.0

    def started(self, stage: Stage) -> None:
        self._write("start", **stage.to_dict())

    def advanced(self, stage: Stage) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 1
            self._write("progress", **stage.to_dict())

    def ended(self, stage: Stage) -> None:
        self._write("end", **stage.to_dict())

    def say(self, text: str) -> None:
        self._write("message", text=text)

    def _write(self, event: str, **fields: Any) -> None:
        _write_line(json.dumps({"event": event, "time": round(time.time(), 3), **fields}))


class Bars(Display):
    """A bar for each stage, redrawn in place."""

    def __init__(self) -> None:
        from rich.console import Console

        # Notebooks get the terminal's bars too: rich's own way there needs ipywidgets.
        self._console = Console(stderr=True, force_terminal=True, force_jupyter=False)
        self._bars: Any = None
        self._tasks: dict[Stage, Any] = {}

    def started(self, stage: Stage) -> None:
        from rich.progress import BarColumn, Progress, TextColumn

        if not self._tasks:
            self._bars = Progress(
                TextColumn("{task.description:<10}", markup=False),
                BarColumn(bar_width=16),
                TextColumn("{task.fields[figures]}", markup=False),
                console=self._console,
                refresh_per_second=4,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bars.start()
        self._tasks[stage] = self._bars.add_task(stage.name, total=stage.total, figures="")

    def advanced(self, stage: Stage) -> None:
        if stage in self._tasks:
            self._bars.update(self._tasks[stage], completed=stage.rows, figures=stage.figures())

    def ended(self, stage: Stage) -> None:
        task = self._tasks.pop(stage)
        if stage.state == "done":  # The total was an estimate.
            self._bars.update(task, total=1, completed=1, figures=stage.figures())
        if not self._tasks:
            self._bars.stop()

    def say(self, text: str) -> None:
        self._console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _write_line(text: str) -> None:
    print(f"{text}\n", end="", file=sys.stderr, flush=True)  # One write, so threads cannot mix.


def choose_display(progress: str) -> Display:
    """The display for the setting `cluster.progress`."""
    if progress == "auto":
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        return Bars() if in_notebook or sys.stderr.isatty() else Lines()
    return {"bars": Bars, "json": JsonEvents, "none": Display}[progress]()
