"""The versions of the model in a folder: replacing one whole, listing them, and going back.

The current version's files lie in the folder itself. They are replaced one by one, model.ctr last,
so its digest says which version is current. Before that, they are linked into `.versions/NUMBER`,
where they stay whole if the process is killed half-way, and as an earlier version if it is not.
"""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ctr_dask.cluster.process import uninterrupted
from ctr_dask.common.archive import read_archive
from ctr_dask.common.atomic import remove_drafts, replacing, replacing_all
from ctr_dask.common.outputs import METRICS_FILE, MODEL_FILE, RESULT_FILES, result_files
from ctr_dask.errors import InputError

VERSIONS, INDEX_FILE, DRAFT = ".versions", "history.json", "draft"
Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Version:
    """One model that a folder has held.

    Attributes
    ----------
    logs, rows
        What it learned, beyond the version that it `continues`, if any.
    replaced
        The version that was current before it, to which a rollback returns.
    next_day
        How it did on the next log, before that was learned.
    """

    version: int
    digest: str
    saved: str
    model: str | None
    logs: list[str] = field(default_factory=list)
    rows: int | None = None
    replaced: int | None = None
    continues: int | None = None
    next_day: dict[str, Any] | None = None

    @classmethod
    def of(cls, number: int, files: Path) -> "Version":
        model, results = files / MODEL_FILE, results_in(files)
        saved = datetime.fromtimestamp(model.stat().st_mtime, UTC).isoformat(timespec="seconds")
        logs = results.get("logs") or [*filter(None, [results.get("data")])]
        rows = results.get("rows", {}).get("train")
        return cls(number, digest_of(model), saved, results.get("model"), logs, rows)


class Versions:
    """What `folder` holds at this moment. Change it only while it is `locked`."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.home = Path(folder), Path(folder) / VERSIONS
        self.all, self.current = self._read_index(), None
        if (model := self.folder / MODEL_FILE).is_file():
            digest = digest_of(model)
            self.current = next((each for each in self.all if each.digest == digest), None)
            if self.current is None:  # The first version, or a model that was put there by hand.
                last = self.all[-1].version if self.all else None
                self.current = replace(Version.of((last or 0) + 1, self.folder), replaced=last)
                self.all.append(self.current)
        # An update that was killed may have listed a version that never came to be.
        while self.all and self.files(self.all[-1]) is None:
            self.all.pop()

    def files(self, version: Version) -> Path | None:
        """The folder in which all files of `version` belong together, if they are kept."""
        if (kept := self._kept(version)).is_dir():
            return kept
        return self.folder if version == self.current else None

    def settle(self) -> None:
        """Undo what an update that was killed has done."""
        remove_drafts(self.folder, "*.ctr")
        remove_drafts(self.home, INDEX_FILE)
        shutil.rmtree(self.home / DRAFT, ignore_errors=True)
        if self.current and self._kept(self.current).is_dir():
            self._bring_back(self.current)

    @contextmanager
    def adding(self, keep: int, continues: str | None = None) -> Iterator[Path]:
        """A folder for a new version's files, which become the current ones as the block ends.

        `continues` is the digest of the model that it learned on from.
        """
        self.settle()
        with replacing_all(result_files(self.folder), shield=uninterrupted) as drafts:
            yield drafts[0].parent
            new = Version.of(self.all[-1].version + 1 if self.all else 1, drafts[0].parent)
            if self.all and not (self.current and self.current.digest == new.digest):
                self._set_aside()
                self._list(new, continues, results_in(drafts[0].parent).get("next_day"))
        earlier = [each for each in self.all[:-1] if self._kept(each).is_dir()]
        # The one that was just replaced goes last, whatever its number.
        earlier.sort(key=lambda each: each.version == self.all[-1].replaced)
        for version in earlier[: max(len(earlier) - keep, 0)]:
            self._discard(version)

    def restore(self, version: Version) -> None:
        self.settle()
        if version != self.current:
            self._set_aside()
            self._write_index()
            self._bring_back(version)

    def _list(self, new: Version, continues: str | None, next_day: dict[str, Any] | None) -> None:
        new = replace(new, replaced=self.current.version if self.current else None)
        for at, version in enumerate(self.all):
            if version.digest == continues:
                self.all[at] = replace(version, next_day=next_day or version.next_day)
                new = replace(new, continues=version.version)
        # After a rollback, the same night's log gives the same model again.
        for twin in [each for each in self.all if each.digest == new.digest]:
            self._discard(twin)
            self.all.remove(twin)
        self.all.append(new)
        self._write_index()

    def _set_aside(self) -> None:
        if self.current:
            (self.home / DRAFT).mkdir(parents=True)
            copy_results(self.folder, self.home / DRAFT, link=True)
            (self.home / DRAFT).rename(self._kept(self.current))

    def _bring_back(self, version: Version) -> None:
        with replacing_all(result_files(self.folder), shield=uninterrupted) as drafts:
            copy_results(self._kept(version), drafts[0].parent, link=True)
        self._discard(version)

    def _discard(self, version: Version) -> None:
        with suppress(FileNotFoundError):  # Renamed first, so that no part of it passes for all.
            shutil.rmtree(self._kept(version).rename(self.home / DRAFT))

    def _kept(self, version: Version) -> Path:
        return self.home / str(int(version.version))

    def _read_index(self) -> list[Version]:
        index = self.home / INDEX_FILE
        try:
            return [Version(**entry) for entry in json.loads(index.read_bytes())]
        except (FileNotFoundError, NotADirectoryError):
            numbers = sorted(
                int(kept.parent.name) for kept in self.home.glob(f"[0-9]*/{MODEL_FILE}")
            )
            return [Version.of(number, self.home / str(number)) for number in numbers]
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{index} is damaged ({error}). Delete it: the versions beside it are listed anew."
            ) from None

    def _write_index(self) -> None:
        with replacing(self.home / INDEX_FILE) as draft, draft.open("w", encoding="utf-8") as file:
            json.dump(list(map(asdict, self.all)), file, indent=1)
            file.flush()
            os.fsync(file.fileno())


def history(folder: Folder) -> list[dict[str, Any]]:
    """The versions of the model in `folder`, the oldest first.

    Each has its `version`, when it was `saved`, the `logs` and `rows` that it learned beyond the
    version that it `continues`, and its `next_day` figures. One is `current`. `path` is a folder
    that any command takes as a model, or None if the version is no longer kept.
    """
    versions = _opened(folder)
    return [
        asdict(each)
        | {"current": each == versions.current}
        | {"path": (files := versions.files(each)) and str(files)}
        for each in versions.all
    ]


def rollback(folder: Folder, to: int | None = None) -> dict[str, Any]:
    """Make an earlier version current again, with its training state, and give its `history` entry.

    By default that is the one which the current version replaced. The current one is kept, so
    `to` can also undo a rollback.
    """
    _opened(folder)
    with locked(Path(folder)):
        versions = Versions(folder)
        kept = {each.version: each for each in versions.all if versions.files(each)}
        if to is None:
            to = versions.current.replaced if versions.current else max(kept)
        if to not in kept:
            lack = "no earlier version" if to is None else f"no version {to}"
            raise InputError(f"{folder} keeps {lack}. It has: {', '.join(map(str, kept))}.")
        # A damaged file must not replace a sound one.
        read_archive((versions.files(kept[to]) or Path(folder)) / MODEL_FILE, "model")
        versions.restore(kept[to])
        return next(entry for entry in history(folder) if entry["current"])


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs from writing in `folder`. The lock cannot outlive its process."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network disks lock no folders.
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another job is writing in {folder}. Run again when it has ended."
                ) from None
        yield
    finally:
        os.close(handle)


def copy_results(source: Path, target: Path, link: bool = False) -> None:
    """Give `target` a version's files: as hard links, if that is asked and the disk has them."""
    for name in RESULT_FILES:
        if link:
            with suppress(OSError):
                os.link(source / name, target / name)
        if (source / name).exists() and not (target / name).exists():
            shutil.copy2(source / name, target / name)


def results_in(files: Path) -> dict[str, Any]:
    """The content of metrics.json, which a model does not need and may have lost."""
    try:
        return json.loads((files / METRICS_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _opened(folder: Folder) -> Versions:
    if not (versions := Versions(folder)).all:
        raise InputError(f"{folder} holds no model. Give the folder that training wrote to.")
    return versions
