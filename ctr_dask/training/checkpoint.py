"""Training's progress on disk, so that a killed run can go on where it was."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ctr_dask.common.archive import read_archive, write_archive
from ctr_dask.common.atomic import remove_drafts
from ctr_dask.errors import InputError
from ctr_dask.settings import Settings

FIRST = "train"


class CannotResumeError(InputError):
    """The checkpoint is of another job."""


@dataclass(frozen=True)
class Checkpoint:
    """A file in `folder` for one training of one job. Without a folder it keeps nothing.

    Attributes
    ----------
    job
        The `settings` and the `data` that the progress is valid for; which earlier model is
        its `start`; and whether it is `tested` on rows held out.
    """

    folder: Path | None = None
    job: dict[str, Any] = field(default_factory=dict)
    resume: bool = False
    name: str = FIRST

    def named(self, name: str) -> "Checkpoint":
        """The checkpoint of another training in the same job."""
        return replace(self, name=name)

    def save(self, progress: Any) -> None:
        if not self.folder:
            return
        write_archive(self._path, "checkpoint", {"job": self.job, "progress": progress})
        if self.name == FIRST and not self.resume:  # Any others are left from another job.
            for path in set(self.saved_files()) - {self._path}:
                path.unlink(missing_ok=True)

    def exists(self) -> bool:
        return bool(self.folder) and self._path.exists()

    def saved_files(self) -> list[Path]:
        """Those of all the job's trainings, of which `boosted` has several."""
        return sorted(self.folder.glob("checkpoint-*.ctr")) if self.folder else []

    def is_verbatim(self) -> bool:
        """Whether 0.1.0 began the job, which must then go on reading its log in that way."""
        return any(read_archive(p, "checkpoint")["job"]["verbatim"] for p in self.saved_files()[:1])

    def load(self) -> Any:
        """The saved progress, or None if training is to start from the beginning."""
        if not (self.resume and self.exists()):
            return None
        saved = read_archive(self._path, "checkpoint")
        then = saved["job"]
        if changes := _changed_settings(then, self.job) or _changed_data(then, self.job):
            raise CannotResumeError(
                f"Cannot resume from {self._path}: {'; '.join(changes)}. "
                "Leave out --resume to start afresh."
            )
        return saved["progress"]

    def clear(self) -> None:
        """Remove all checkpoints of the job, and the drafts that a killed run left."""
        if self.folder:
            remove_drafts(self.folder, "checkpoint-*.ctr")
            for path in self.saved_files():
                path.unlink(missing_ok=True)

    @property
    def _path(self) -> Path:
        return Path(self.folder or "") / f"checkpoint-{self.name}.ctr"


def _changed_settings(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    old, new = (dict(_flatten(job["settings"])) for job in (then, now))
    # A setting that came after the checkpoint's release was at its default.
    old = {name: value for name, value in _flatten(Settings().portable()) if name in new} | old
    return [
        f"{name} was {old.get(name, 'unset')!r} and is now {new.get(name, 'unset')!r}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name) and name != "train.checkpoint_seconds"
    ]


def _changed_data(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    def shown(log: dict[str, Any]) -> str:
        return f"{log['name']}, {log['rows']:,} rows" if log else "none"

    changes = []
    for role in sorted(then["data"].keys() | now["data"].keys()):
        old, new = (job["data"].get(role, {}) for job in (then, now))
        if any(old.get(mark) != new.get(mark) for mark in ("identity", "rows")):
            changes.append(
                f"the {role} data ({shown(new)}) is not what it was ({shown(old)}), "
                "by its files' names, sizes or times"
            )
    if then.get("tested") != now.get("tested"):
        changes.append("only one of `run` and `train` holds out test rows, and it was the other")
    if then.get("start") != now.get("start"):
        changes.append("the model given with --from is not the one that training began with")
    return changes


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
