"""The folder on each worker's disk that holds encoded rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from ctr_dask.cluster.scratch import scratch_folder
from ctr_dask.cluster.session import Session
from ctr_dask.dataset import store
from ctr_dask.dataset.source import EncodedLog


@dataclass(frozen=True)
class StoreFolder:
    """Where each worker keeps its pieces."""

    scratch_name: str
    scratch: Path | None
    cache: Path | None
    cache_size: int

    @classmethod
    def of(cls, session: Session, cache: Path | None) -> Self:
        folders = _anchored(session.settings.scratch), _anchored(cache)
        return cls(session.scratch_name, *folders, int(session.settings.cache_size))

    def folder(self) -> Path:
        """This worker's folder. Only a task can ask."""
        return self.drafts().parent if self.cache else self.drafts()

    def drafts(self) -> Path:
        """A folder on the same disk that goes with the session, as does the cache's excess."""
        if not self.cache:
            return scratch_folder(self.scratch_name, self.scratch)
        pieces = self.cache.expanduser() / "pieces"
        trim = partial(store.trim, pieces, self.cache_size)
        return scratch_folder(self.scratch_name, pieces, afterwards=trim)

    def call(self, func: Callable[..., Any], *args: Any) -> Any:
        return func(self.folder(), *args)

    def on_each_worker(
        self, log: EncodedLog, func: Callable[..., Any], *args: Any
    ) -> dict[str, Any]:
        """What `func(folder, *args)` gives, by worker."""
        call = partial(self.call, func, *args)
        futures = {w: log.tasks.submit("store", call, on=w) for w in log.session.workers()}
        return {worker: log.tasks.fetch(future) for worker, future in sorted(futures.items())}


def _anchored(folder: Path | None) -> Path | None:
    """A path that does not depend on a worker's working directory. `~` is the worker's home."""
    return folder.absolute() if folder and not str(folder).startswith("~") else folder
