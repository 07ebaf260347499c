"""Loading settings from TOML files and from options."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ctr_dask.common.migrations import settings_from_any_version
from ctr_dask.errors import InputError
from ctr_dask.settings import Origin, Settings

# Short names for the most used settings: options on the command line, keywords in Python.
SHORTCUTS = {
    "model": "model.name",
    "label": "columns.label",
    "trials": "columns.trials",
    "clicks": "clicks.data",
    "on": "clicks.on",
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


Config = Settings | Mapping[str, Any] | str | os.PathLike[str] | None


def load_settings(
    config: Config = None, overrides: Settings | Mapping[str, Any] | None = None
) -> Settings:
    """Settings from a config, changed by overrides.

    Parameters
    ----------
    config
        A TOML file, the name of a built-in one, nested dicts, or `Settings`.
    overrides
        Values by dotted name (``"train.epochs"``) or by one of the `SHORTCUTS`, or whole tables;
        or `Settings`, of which only what was set counts.

    Examples
    --------
    >>> load_settings({"train": {"epochs": 3}}, {"model": "ftrl"}).model.name
    'ftrl'
    """
    files = [path for s in (config, overrides) if isinstance(s, Settings) for path in s.read_from]
    if isinstance(config, str | os.PathLike):
        files.append(Path(config).absolute())
        config = _read(config)
    tree: dict[str, Any] = {}
    for source in (config, overrides):
        for name, value in (
            _given(source) if isinstance(source, Settings) else source or {}
        ).items():
            if value is not None:
                short = not isinstance(value, Mapping | BaseModel)
                _put(tree, (SHORTCUTS.get(name, name) if short else name).split("."), value)
    try:
        settings = Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None
    settings._origin = Origin(tuple(files))
    return settings


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read ``section.key=value`` options. A value is TOML or a JSON object, or else plain text.

    Examples
    --------
    >>> parse_assignments(["train.epochs=3", "split.keys=user,day", "evaluate.by=7"])
    {'train.epochs': 3, 'split.keys': ['user', 'day'], 'evaluate.by': '7'}
    """
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or re.search("[{:]", name):
            # What follows the name may be a secret.
            shown = re.split(r"[\s{:]", name.strip())[0]
            raise InputError(f"--set {shown}: expected section.key=value.")
        values[name.strip()] = _parse_value(name.strip(), text)
    return values


def built_in_configs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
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
        with suppress(ValueError):
            return json.loads(text) if text.lstrip().startswith("{") else text
        return text


def _read(config: str | os.PathLike[str]) -> dict[str, Any]:
    built_in = built_in_configs()
    path = Path(config) if Path(config).is_file() else built_in.get(os.fspath(config))
    if path is None:
        raise InputError(f"{config}: no such config file. Built in: {', '.join(built_in)}.")
    try:
        return settings_from_any_version(tomllib.loads(path.read_text(encoding="utf-8-sig")))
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
    # A table may hold credentials, even one that is written wrongly.
    if "{" in repr(error["input"]) or name in ("input", "input.storage_options"):
        return f"Setting {name}: {reason}."
    return f"Setting {name}: {reason}, but got {error['input']!r}."
