"""The [split], [model], [train] and [evaluate] tables."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from ctr_dask.settings.input import Texts
from ctr_dask.settings.section import Section

Ratio = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
CutOff = Annotated[float | datetime, Field(union_mode="left_to_right")]


class SplitSettings(Section):
    """How rows are divided into training, validation and test rows."""

    ratios: tuple[Ratio, Ratio, Ratio] = Field(
        default=(70, 15, 15), description="Training, validation and test shares, on any scale."
    )
    by: Literal["row", "time"] = Field(
        default="row",
        description='"row" hashes each row\'s position or keys. "time" holds out the latest.',
    )
    keys: Texts = Field(
        default=(), description="Columns whose values stay on one side, such as a user's id."
    )
    column: str | None = Field(
        default=None,
        description="The column that a split by time cuts. By default the log's time column, "
        "or without one the file's order.",
    )
    test_after: CutOff | None = Field(
        default=None,
        description="Later rows of `column` are test rows. By default `ratios` decide.",
    )
    validation_after: CutOff | None = Field(
        default=None,
        description="Later rows, up to `test_after`, validate. By default, a hashed share.",
    )

    @model_validator(mode="before")
    @classmethod
    def _column_means_time(cls, given: Any) -> Any:
        return {"by": "time", **given} if isinstance(given, dict) and given.get("column") else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.ratios[0]:
            raise ValueError("the first of `ratios`, the training share, must be above 0")
        if self.column is None and self.test_after is not None:
            raise ValueError("a split at a cut-off needs both `column` and `test_after`")
        if self.validation_after is not None and self.test_after is None:
            raise ValueError("`validation_after` needs `column` and `test_after`")
        if (self.by == "time" and self.keys) or (self.by == "row" and self.column):
            raise ValueError("choose either a split by rows or keys, or a split by time")
        return self


class ModelSettings(Section):
    """Which model to train. Every other key is one of that model's parameters."""

    model_config = ConfigDict(extra="allow")

    name: str = Field(default="sgd", description="The model's name.")

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TrainSettings(Section):
    """How the model is trained."""

    epochs: int | None = Field(
        default=None,
        ge=1,
        description="The most passes over the training rows. By default one for a million rows "
        "or more, and up to twelve for fewer.",
    )
    patience: int = Field(
        default=1, ge=1, description="Stop after this many epochs that do not help."
    )
    tolerance: float = Field(
        default=2e-4,
        ge=0,
        description="An epoch helps if validation loss falls by this share of itself.",
    )
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        default={}, description="Values of model parameters to choose among on the validation rows."
    )
    calibrate: bool = Field(
        default=True, description="Calibrate probabilities on the validation rows."
    )
    refit: bool = Field(
        default=False, description="After scoring, train the saved model again on all rows."
    )
    numbers_baseline: bool = Field(
        default=False, description="Also train on the numeric columns alone, as a baseline."
    )
    keep_nonclicks: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="Train on this share of non-clicks, and correct for it.",
    )
    logged_nonclicks: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="The share of non-clicks that was kept when the log was made.",
    )
    strategy: Literal["sequential", "parallel"] = Field(
        default="sequential", description='"parallel" trains on all workers at once.'
    )
    shards: int | None = Field(
        default=None,
        ge=1,
        description="Shards of parallel training. By default, one a worker thread.",
    )
    checkpoint_seconds: float = Field(
        default=30.0, ge=0, description="Seconds of training between checkpoints."
    )
    keep_versions: int = Field(
        default=7, ge=0, description="Earlier versions that the folder keeps, for `rollback`."
    )


class EvaluateSettings(Section):
    """How the model is judged."""

    thresholds: tuple[Probability, ...] = Field(
        default=(0.5, 0.2),
        min_length=1,
        description="A click is predicted at or above a threshold.",
    )
    by: str | None = Field(
        default=None, description="Also give metrics by the values of this column."
    )
    value_per_click: float | None = Field(default=None, gt=0, description="What a click earns.")
    cost_per_impression: float | None = Field(default=None, gt=0, description="What a bid costs.")
    budget: float | None = Field(
        default=None, gt=0, description="The most to spend per 1,000 rows offered."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        priced = self.value_per_click is not None, self.cost_per_impression is not None
        if not all(priced) and (any(priced) or self.budget is not None):
            raise ValueError("give both `value_per_click` and `cost_per_impression`")
        return self

    @property
    def prices(self) -> dict[str, float]:
        names = {"value_per_click", "cost_per_impression", "budget"}
        return self.model_dump(include=names, exclude_none=True)
