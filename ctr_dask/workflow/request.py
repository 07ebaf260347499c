"""What the user asked to have trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctr_dask.logs.schema import Task
from ctr_dask.selection.search import Candidates
from ctr_dask.settings import Settings
from ctr_dask.workflow.continuing import Earlier
from ctr_dask.workflow.schedule import Schedule


@dataclass(frozen=True)
class Request:
    """What the user asked to have trained.

    Attributes
    ----------
    validation
        A separate log of validation rows. Without one, `data` is split.
    tested
        Whether the split holds out test rows.
    earlier
        A run whose model is to continue training.
    schedule
        For a backtest: the job's rows are then those before the first period that is scored.
    direct
        Whether the training rows may be parsed as they are learned, and never stored.
    """

    data: Any
    settings: Settings
    candidates: Candidates
    out: Path | None = None
    validation: Any = None
    tested: bool = True
    resume: bool = False
    earlier: Earlier | None = None
    schedule: Schedule | None = None
    direct: bool = False

    @property
    def task(self) -> Task:
        return self.candidates[0].family.task

    @property
    def learns_all(self) -> bool:
        """A continued model holds out rows of its log only to choose among candidates."""
        return self.validation is not None or (bool(self.earlier) and len(self.candidates) == 1)
