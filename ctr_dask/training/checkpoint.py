"""Training's progress on disk, so that a killed run can go on where it was."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ctr_dask.archive import read_archive, write_archive
from ctr_dask.errors import InputError


@dataclass(frozen=True)
class Checkpoint:
    """A file in `folder` for one training of one job. Without a folder it keeps nothing.

    Attributes
    ----------
    job
        The `settings` and the `data` that the progress is valid for.
    """

    folder: Path | None = None
    job: dict[str, Any] = field(default_factory=dict)
    resume: bool = False
    name: str = "train"

    def named(self, name: str) -> "Checkpoint":
        """The checkpoint of another training in the same job."""
        return replace(self, name=name)

    def save(self, progress: Any) -> None:
        if self.folder:
            write_archive(self._path, "checkpoint", {"job": self.job, "progress": progress})

    def load(self) -> Any:
        """The saved progress, or None if training is to start from the beginning."""
        if not (self.folder and self.resume and self._path.exists()):
            return None
        saved = read_archive(self._path, "checkpoint")
        old, new = (dict(_flatten(job["settings"])) for job in (saved["job"], self.job))
        changes = [
            f"{name} was {old.get(name, 'unset')!r} and is now {new.get(name, 'unset')!r}"
            for name in sorted(old.keys() | new.keys())
            if old.get(name) != new.get(name) and name != "train.checkpoint_seconds"
        ]
        changes = changes or [
            f"the {role} data ({now['name']}, {now['rows']:,} rows) is not what it was "
            f"({then['name']}, {then['rows']:,} rows), by its files' names, sizes or times"
            for role, now in self.job["data"].items()
            if (then := saved["job"]["data"].get(role, {"name": "none", "rows": 0})) != now
        ]
        if changes or saved["job"]["data"].keys() != self.job["data"].keys():
            reason = "; ".join(changes) or "it had other data"
            raise InputError(
                f"Cannot resume from {self._path}: {reason}. Leave out --resume to start afresh."
            )
        return saved["progress"]

    def clear(self) -> None:
        """Remove all checkpoints of the job, and the drafts that a killed run left."""
        for pattern in ("checkpoint-*.ctr", ".checkpoint-*.draft") if self.folder else ():
            for path in self._path.parent.glob(pattern):
                path.unlink(missing_ok=True)

    @property
    def _path(self) -> Path:
        return Path(self.folder or "") / f"checkpoint-{self.name}.ctr"


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
