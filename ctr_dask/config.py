"""All settings as one typed object, from TOML files and from options."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ctr_dask.cluster.settings import ClusterSettings
from ctr_dask.errors import InputError
from ctr_dask.features.settings import FeatureSettings
from ctr_dask.logs.settings import ColumnSettings, InputSettings
from ctr_dask.section import Section
from ctr_dask.tuning.settings import TuneSettings

Ratio = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
CutOff = Annotated[float | datetime, Field(union_mode="left_to_right")]

# Short names for the most used settings: options on the command line, keywords in Python.
SHORTCUTS = {
    "model": "model.name",
    "label": "columns.label",
    "rows": "input.rows",
    "blocksize": "input.blocksize",
    "workers": "cluster.workers",
    "scheduler": "cluster.scheduler",
    "cache": "cluster.cache",
    "scratch": "cluster.scratch",
    "progress": "cluster.progress",
    "performance_report": "cluster.performance_report",
    "strategy": "train.strategy",
    "refit": "train.refit",
    "thresholds": "evaluate.thresholds",
}


class SplitSettings(Section):
    """How rows are divided into training, validation and test rows."""

    ratios: tuple[Ratio, Ratio, Ratio] = Field(
        (70, 15, 15), description="Training, validation and test shares, on any scale."
    )
    by: Literal["row", "time"] = Field(
        "row", description='"row" hashes each row\'s position or keys. "time" holds out the latest.'
    )
    keys: tuple[str, ...] = Field(
        (), description="Columns whose values stay on one side, such as a user's id."
    )
    column: str | None = Field(
        None, description="The column that a split by time cuts. Without one, the file's order."
    )
    test_after: CutOff | None = Field(None, description="Later rows of `column` are test rows.")
    validation_after: CutOff | None = Field(
        None, description="Later rows, up to `test_after`, validate. By default, a hashed share."
    )

    @model_validator(mode="before")
    @classmethod
    def _column_means_time(cls, given: Any) -> Any:
        return {"by": "time", **given} if isinstance(given, dict) and given.get("column") else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.ratios[0]:
            raise ValueError("the first of `ratios`, the training share, must be above 0")
        if (self.column is None) != (self.test_after is None):
            raise ValueError("a split at a cut-off needs both `column` and `test_after`")
        if self.validation_after is not None and self.column is None:
            raise ValueError("`validation_after` needs `column` and `test_after`")
        if (self.by == "time" and self.keys) or (self.by == "row" and self.column):
            raise ValueError("choose either a split by rows or keys, or a split by time")
        return self


class ModelSettings(Section):
    """Which model to train. Every other key is one of that model's parameters."""

    model_config = ConfigDict(extra="allow")

    name: str = Field("sgd", description="The model's name.")

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TrainSettings(Section):
    """How the model is trained."""

    epochs: int | None = Field(
        None,
        ge=1,
        description="The most passes over the training rows. By default one for a million rows "
        "or more, and up to four for fewer.",
    )
    patience: int = Field(1, ge=1, description="Stop after this many epochs that do not help.")
    tolerance: float = Field(
        2e-4, ge=0, description="An epoch helps if validation loss falls by this share of itself."
    )
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, description="Values of model parameters to choose among on the validation rows."
    )
    calibrate: bool = Field(True, description="Calibrate probabilities on the validation rows.")
    refit: bool = Field(
        False, description="After scoring, train the saved model again on all rows."
    )
    numbers_baseline: bool = Field(
        False, description="Also train on the numeric columns alone, as a baseline."
    )
    keep_nonclicks: float = Field(
        1.0, gt=0, le=1, description="Train on this share of non-clicks, and correct for it."
    )
    logged_nonclicks: float = Field(
        1.0, gt=0, le=1, description="The share of non-clicks that was kept when the log was made."
    )
    strategy: Literal["sequential", "parallel"] = Field(
        "sequential", description='"parallel" trains on all workers at once.'
    )
    shards: int | None = Field(
        None, ge=1, description="Shards of parallel training. By default, one a worker thread."
    )
    checkpoint_seconds: float = Field(
        30.0, ge=0, description="Seconds of training between checkpoints."
    )


class EvaluateSettings(Section):
    """How the model is judged."""

    thresholds: tuple[Probability, ...] = Field(
        (0.5, 0.2), min_length=1, description="A click is predicted at or above a threshold."
    )
    by: str | None = Field(None, description="Also give metrics by the values of this column.")
    value_per_click: float | None = Field(None, gt=0, description="What a click earns.")
    cost_per_impression: float | None = Field(None, gt=0, description="What a bid costs.")
    budget: float | None = Field(
        None, gt=0, description="The most to spend per 1,000 rows offered."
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


class Settings(Section):
    """Everything that a job can be told."""

    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split and the training order.")
    input: InputSettings = Field(default_factory=InputSettings)
    columns: ColumnSettings = Field(default_factory=ColumnSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    features: FeatureSettings = Field(default_factory=FeatureSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)

    def portable(self) -> dict[str, Any]:
        """The settings that decide a result, as JSON values: no cluster, and no credentials."""
        return self.model_dump(mode="json", exclude_none=True, exclude={"cluster"})

    def to_toml(self) -> str:
        return tomli_w.dumps(self.portable())


Config = Settings | Mapping[str, Any] | str | os.PathLike[str] | None


def load_settings(config: Config = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Settings from a config, changed by overrides.

    Parameters
    ----------
    config
        A TOML file, the name of a built-in one, nested dicts, or `Settings`.
    overrides
        Values by dotted name (``"train.epochs"``) or by one of the `SHORTCUTS`, or whole tables.

    Examples
    --------
    >>> load_settings({"train": {"epochs": 3}}, {"model": "ftrl"}).model.name
    'ftrl'
    """
    if isinstance(config, str | os.PathLike):
        config = _read(config)
    tree: dict[str, Any] = {}
    for source in (_given(config) if isinstance(config, Settings) else config, overrides):
        for name, value in (source or {}).items():
            if value is not None:
                short = not isinstance(value, Mapping | BaseModel)
                _put(tree, (SHORTCUTS.get(name, name) if short else name).split("."), value)
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read ``section.key=value`` options. A value is TOML, or else plain text.

    Examples
    --------
    >>> parse_assignments(["train.epochs=3", "split.keys=user,day", "evaluate.by=7"])
    {'train.epochs': 3, 'split.keys': ['user', 'day'], 'evaluate.by': '7'}
    """
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: expected section.key=value.")
        values[name.strip()] = _parse_value(name.strip(), text)
    return values


def built_in_configs() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel carries the checkout's folder inside the package.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _parse_value(name: str, text: str) -> Any:
    """The first reading that suits the setting: as TOML, as text, or as a list without brackets."""
    items = [item.strip() for item in text.split(",")]
    whole, listed = [_toml_or_text(text), text], [[_toml_or_text(item) for item in items], items]
    readings = listed + whole if whole[0] == text and len(items) > 1 else whole + listed
    for reading in readings:
        tree: dict[str, Any] = {}
        _put(tree, SHORTCUTS.get(name, name).split("."), reading)
        try:
            Settings.model_validate(tree)
        except ValidationError as error:
            # Complaints about a whole table are about settings that may yet arrive.
            if any(len(e["loc"]) > 1 or e["type"] != "value_error" for e in error.errors()):
                continue
        return reading
    return whole[0]


def _toml_or_text(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _read(config: str | os.PathLike[str]) -> dict[str, Any]:
    built_in = built_in_configs()
    path = Path(config) if Path(config).is_file() else built_in.get(os.fspath(config))
    if path is None:
        raise InputError(f"{config}: no such config file. Built in: {', '.join(built_in)}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def _given(section: BaseModel) -> dict[str, Any]:
    """What was set explicitly, including what a dump would hide."""
    return {name: value for name, value in section if name in section.model_fields_set}


def _put(tree: dict[str, Any], path: list[str], value: Any) -> None:
    for name in path[:-1]:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    if isinstance(value, BaseModel):
        value = _given(value)
    if isinstance(value, Mapping) and value:
        for name, inner in value.items():
            _put(tree, [path[-1], name], inner)
    elif not isinstance(value, Mapping) or path[-1] not in tree:
        tree[path[-1]] = value


def _explain(error: Any) -> str:
    name = ".".join(str(part) for part in error["loc"][:2])
    if error["type"] == "extra_forbidden":
        tables = Settings().model_dump()
        known = [f"{t}.{key}" for t, keys in tables.items() if t != "seed" for key in keys]
        close = difflib.get_close_matches(name, [*known, *tables], n=1)
        close = [k for k in known if k.endswith("." + str(error["loc"][-1]))] or close
        return f"Unknown setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
    reason = error["msg"].removeprefix("Value error, ")
    if isinstance(error["input"], Mapping):
        return f"Setting {name}: {reason}."
    return f"Setting {name}: {reason}, but got {error['input']!r}."
