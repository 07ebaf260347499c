"""The [pilot] table of a config."""

from typing import Annotated

from pydantic import Field

from ctr_dask.settings.section import Section


class PilotSettings(Section):
    """What the pilot run on a sample of the training rows chooses."""

    enabled: bool = Field(
        default=True,
        description="Choose learning rates and crosses. If not, a model has fixed default rates.",
    )
    rates: dict[str, dict[str, Annotated[float, Field(gt=0)]]] = Field(
        default={},
        description="By model, the learning rates that [model] leaves unset, such as "
        "{sgd = {eta0 = 1.2}}. The pilot fills in those that are missing.",
    )
