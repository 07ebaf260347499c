"""An earlier run's model, for a new run to continue from."""

import copy
import os
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from ctr_dask.common.archive import read_archive, write_archive
from ctr_dask.common.outputs import MODEL_FILE, STATE_FILE
from ctr_dask.errors import InputError
from ctr_dask.families.registry import family_named
from ctr_dask.features.calendar import calendar_gaps
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix import Featurizer
from ctr_dask.predictor import Predictor, load_predictor
from ctr_dask.scoring.recalibration import Evidence
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.training.family import Streaming
from ctr_dask.training.problem import State
from ctr_dask.workflow.versions import Versions, digest_of

# The weights are learned at this share of non-clicks, so a continued model keeps to it.
CARRIED = {"keep_nonclicks", "logged_nonclicks", "keep_versions"}


@dataclass(frozen=True)
class SavedState:
    """The content of state.ctr.

    Attributes
    ----------
    settings
        Those that a continued model starts from.
    evidence
        For a click model's calibration. A state of 0.1.0 has none.
    """

    state: State
    settings: Settings
    evidence: Evidence | None

    @classmethod
    def of(
        cls, state: State, model: Predictor, settings: Settings, evidence: Evidence | None
    ) -> Self:
        kept = {
            "model": {"name": model.name, **model.params},
            "features": settings.portable()["features"],
            "train": settings.train.model_dump(include=CARRIED),
        }
        return cls(replace(state, prior=model.prior), load_settings(kept), evidence)

    def start(self, encoding: Encoding) -> State:
        """What the next update starts from: the state, with every hour and weekday in it."""
        state = self.state
        if gaps := calendar_gaps(encoding, state.featurizer, state.counts):
            state = replace(state, learned=copy.deepcopy(state.learned), counts=state.counts.copy())
            family = cast(Streaming, family_named(self.settings.model.name))
            for gap, array in product(gaps, [state.counts, *family.by_column(state.learned)]):
                gap.fill(array)
        return state

    def save(self, folder: Path) -> None:
        """Write it beside the model that it belongs to."""
        content = {
            "learned": self.state.learned,
            "featurizer": self.state.featurizer.saved(),
            "counts": self.state.counts,
            "rows": self.state.rows,
            "epochs": self.state.epochs,
            "evidence": self.evidence and self.evidence.saved(),
            "model": digest_of(folder / MODEL_FILE),
            "train": self.settings.train.model_dump(include=CARRIED),
            "settings": {
                "model": self.settings.model.model_dump(),
                "features": self.settings.portable()["features"],
            },
        }
        write_archive(folder / STATE_FILE, "training state", content)

    @classmethod
    def load(cls, folder: Path, model: Predictor, digest: str) -> Self:
        """The state beside a `model`, whose file has this `digest`."""
        saved = read_archive(folder / STATE_FILE, "training state")
        if saved.get("model", digest) != digest:
            raise InputError(
                f"{folder / STATE_FILE} belongs to another model than the {MODEL_FILE} beside it. "
                "Copy the two together, or train afresh."
            )
        featurizer, evidence = Featurizer.restore(saved["featurizer"]), saved.get("evidence")
        rows = saved.get("rows") or int(saved["counts"].sum(dtype=np.int64) // featurizer.width)
        return cls(
            State(
                saved["learned"],
                featurizer,
                saved["counts"],
                rows,
                saved.get("epochs", 1),
                model.prior,
            ),
            load_settings(saved["settings"], {"train": saved["train"]}),
            evidence and Evidence.restore(evidence, model.encoding),
        )


@dataclass(frozen=True)
class Earlier:
    """A model to continue from.

    Attributes
    ----------
    folder, files
        If it is saved: the folder that was named, and the one in which its files belong together.
    identity, digest
        The digests of its state and of its model.
    """

    predictor: Predictor
    saved: SavedState
    folder: Path = Path()
    files: Path = Path()
    identity: str = ""
    digest: str = ""

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        versions = Versions(folder)
        files = (versions.current and versions.files(versions.current)) or Path(folder)
        predictor = load_predictor(files)
        if not (files / STATE_FILE).is_file():
            raise InputError(
                f"{folder} has no {STATE_FILE}, so its model cannot continue training. "
                "Give the whole folder of a model that is trained block by block, or train afresh."
            )
        identity, digest = digest_of(files / STATE_FILE), digest_of(files / MODEL_FILE)
        saved = SavedState.load(files, predictor, digest)
        return cls(predictor, saved, Path(folder), files, identity, digest)

    def is_in(self, folder: Path) -> bool:
        return folder.resolve() == self.folder.resolve()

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
