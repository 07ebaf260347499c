"""All settings as one typed object."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import Field, PrivateAttr

from ctr_dask.settings.clicks import ClickSettings
from ctr_dask.settings.cluster import ClusterSettings
from ctr_dask.settings.features import FeatureSettings
from ctr_dask.settings.input import ColumnSettings, InputSettings
from ctr_dask.settings.pilot import PilotSettings
from ctr_dask.settings.section import Section
from ctr_dask.settings.training import EvaluateSettings, ModelSettings, SplitSettings, TrainSettings
from ctr_dask.settings.tune import TuneSettings


@dataclass(frozen=True)
class Origin:
    """The files that settings were read from, which make no difference to what they say."""

    files: tuple[Path, ...] = field(default=(), compare=False)


class Settings(Section):
    """Everything that a job can be told."""

    seed: int = Field(
        default=0, ge=0, lt=2**32, description="Seeds the split and the training order."
    )
    input: InputSettings = Field(default_factory=InputSettings)
    columns: ColumnSettings = Field(default_factory=ColumnSettings)
    clicks: ClickSettings = Field(default_factory=ClickSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    features: FeatureSettings = Field(default_factory=FeatureSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    pilot: PilotSettings = Field(default_factory=PilotSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    _origin: Origin = PrivateAttr(default=Origin())

    @property
    def read_from(self) -> tuple[Path, ...]:
        """The config files behind these settings, which no output may replace."""
        return self._origin.files

    def portable(self) -> dict[str, Any]:
        """The settings that decide a result, as JSON values: no cluster, and no credentials."""
        return self.model_dump(mode="json", exclude_none=True, exclude={"cluster"})

    def to_toml(self) -> str:
        return tomli_w.dumps(self.portable())
