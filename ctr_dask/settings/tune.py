"""The [tune] table of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from ctr_dask.settings.section import Section

Score = Literal[
    "log_loss",
    "roc_auc",
    "pr_auc",
    "accuracy",
    "precision",
    "recall",
    "f1",
    "precision_weighted",
    "recall_weighted",
    "f1_weighted",
    "rmse",
    "mae",
    "r2",
]


class Range(Section):
    """Values of a parameter between two bounds. They are whole numbers if both bounds are."""

    low: int | float = Field(description="The least value.")
    high: int | float = Field(description="The greatest value.")
    log: bool = Field(default=False, description="Spread the values on a logarithmic scale.")
    steps: int = Field(default=4, ge=2, description="How many values a grid takes.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"`low` ({self.low}) must be below `high` ({self.high})")
        if self.log and self.low <= 0:
            raise ValueError(f"a log scale needs a `low` above 0, not {self.low}")
        return self


def _as_values(given: Any) -> Any:
    """A range or a list of plain values. Deciding here gives one complaint, not one for each."""
    if isinstance(given, dict | Range):
        if not {"low", "high"} <= dict(given).keys() <= Range.model_fields.keys():
            raise ValueError(f"a range has low, high and perhaps log and steps, not {given}")
        return Range.model_validate(given)
    if isinstance(given, str):  # Refused, so that `--set` goes on to read 1,2 as a list.
        raise ValueError("give a list of values, or a range")
    many = hasattr(given, "__len__")
    # NumPy's numbers could not be written to TOML or JSON.
    values = [v.item() if hasattr(v, "item") else v for v in (given if many else [given])]
    if not values or None in values:
        raise ValueError(f"give each parameter one or more values, without None, not {given}")
    if str(values[0]).startswith(("{", "[")) and isinstance(values[0], str):
        raise ValueError("write a list as [1, 2], or a range as {low = 1, high = 2}")
    return values


Values = Annotated[list[Any] | Range, BeforeValidator(_as_values)]


class TuneSettings(Section):
    """How `tune` searches."""

    models: tuple[str, ...] = Field(
        default=(),
        description="The models to search. By default the one that [model] names, else those of "
        "`space`, else sgd, adagrad and ftrl.",
    )
    space: dict[str, dict[str, Values]] = Field(
        default={},
        description="By model and parameter, a list of values or a range such as "
        "{low = 0.01, high = 1.0, log = true}. It replaces that model's default space.",
    )
    method: Literal["grid", "random"] = Field(
        default="grid", description="Try every combination, or some drawn at random."
    )
    draws: int = Field(default=8, ge=1, description="Candidates for each model in a random search.")
    score: Score | None = Field(
        default=None,
        description="What to rank by. By default log loss, then AUC; for regression, RMSE.",
    )
    folds: int | None = Field(
        default=None,
        ge=2,
        le=100,
        description="Rank by the mean over this many cross-validation folds.",
    )
    halving: bool = Field(
        default=True, description="On large logs, drop hopeless candidates early."
    )
    memory: ByteSize = Field(
        default=ByteSize(1300 * 10**6),
        gt=0,
        description='Roughly the most for the models that train side by side, such as "4GB".',
    )
