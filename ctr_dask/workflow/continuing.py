"""An earlier run's model, for a new run to learn on from."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ctr_dask.common.archive import read_archive
from ctr_dask.common.outputs import STATE_FILE
from ctr_dask.errors import InputError
from ctr_dask.families.registry import family_named
from ctr_dask.features.matrix import Featurizer
from ctr_dask.predictor import Predictor, load_predictor
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.training.family import Streaming
from ctr_dask.training.problem import State

# The weights are learned at this share of non-clicks, so a continued model keeps to it.
CARRIED = {"keep_nonclicks", "logged_nonclicks"}


@dataclass(frozen=True)
class SavedState:
    """The content of state.ctr.

    Attributes
    ----------
    settings
        Those that a continued model starts from.
    lesson
        What tells the continuation that made it from any other: its files and its settings.
    """

    state: State
    settings: Settings
    lesson: str | None

    @classmethod
    def of(cls, state: State, model: Predictor, settings: Settings, lesson: str | None) -> Self:
        kept = {
            "model": {"name": model.name, **model.params},
            "features": settings.portable()["features"],
            "train": settings.train.model_dump(include=CARRIED),
        }
        return cls(state, load_settings(kept), lesson)

    def content(self) -> dict[str, Any]:
        settings = self.settings.portable()
        return {
            **vars(self.state),
            "featurizer": self.state.featurizer.saved(),
            "train": self.settings.train.model_dump(include=CARRIED),
            "lesson": self.lesson,
            "settings": {
                "model": self.settings.model.model_dump(),
                "features": settings["features"],
            },
        }

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = read_archive(path, "training state")
        state = State(saved["learned"], Featurizer.restore(saved["featurizer"]), saved["counts"])
        return cls(
            state, load_settings(saved["settings"], {"train": saved["train"]}), saved["lesson"]
        )


@dataclass(frozen=True)
class Earlier:
    """The run in `folder`. Its `identity` is the digest of its state."""

    folder: Path
    predictor: Predictor
    saved: SavedState
    identity: str

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        predictor, path = load_predictor(folder), Path(folder) / STATE_FILE
        if not path.is_file():
            raise InputError(
                f"{folder} has no {STATE_FILE}, so its model cannot learn on. Give the whole "
                "folder of a model that is trained block by block, or train afresh."
            )
        with path.open("rb") as file:
            identity = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(Path(folder), predictor, SavedState.load(path), identity)

    def settings(self, config: Config, options: dict[str, Any]) -> Settings:
        """The earlier run's settings, changed as far as they may be."""
        fixed = self.saved.settings
        settings = load_settings(load_settings(fixed, load_settings(config)), options)
        if settings.features.crosses == "auto":  # Its own were chosen once and for all.
            settings = load_settings(settings, {"features.crosses": fixed.features.crosses})
        if _shape(settings) != _shape(fixed):
            raise InputError(
                f"A continued model keeps its kind ({fixed.model.name}), its number of factors "
                "and its [features]. Leave those settings out, or train afresh."
            )
        return settings


def _shape(settings: Settings) -> tuple[Any, ...]:
    """What decides the meaning of a model's arrays."""
    family = family_named(settings.model.name)
    estimator, grid = family.build(settings.model.params), settings.train.grid
    fixed = family.fixed if isinstance(family, Streaming) else ()
    values = [grid.get(name, getattr(estimator, name)) for name in fixed]
    return family.name, settings.features.model_dump(), values
