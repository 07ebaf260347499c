"""The [pilot] table of a config."""

from typing import Annotated

from pydantic import Field

from ctr_dask.settings.section import Section


class PilotSettings(Section):
    """What a rehearsal on a sample of the training rows settles, beside `features.crosses`."""

    rehearse: bool = Field(
        default=True,
        description="Choose learning rates and crosses. If not, a model has fixed default rates.",
    )
    steps: dict[str, dict[str, Annotated[float, Field(gt=0)]]] = Field(
        default={},
        description="By model, the learning rates that [model] leaves unset, such as "
        "{sgd = {eta0 = 1.2}}. The pilot fills in those that are missing.",
    )
