"""Choosing the key, feature and label columns of a DataFrame, as SAP's hana_ml does."""

from collections.abc import Sequence
from typing import Any

from ctr_dask.errors import InputError

Features = str | Sequence[str] | None


def pick_columns(
    frame: Any, y: Any, key: str | None, features: Features, label: str | None
) -> tuple[Any, Any]:
    """Split training rows into features and labels. Without `y`, the label defaults to the last."""
    unnamed = key is None and features is None and label is None
    if unnamed and (y is not None or not hasattr(frame, "columns")):
        return frame, y
    if y is not None and label is not None:
        raise InputError(f"Both y and label={label!r} were given. Give one of them.")
    names = _as_list(features)
    require_columns(frame, [key, label, *(names or [])])
    if y is None:
        label = [name for name in frame.columns if name != key][-1] if label is None else label
        y = frame[label]
    if names is None:
        names = [name for name in frame.columns if name not in (key, label)]
    if label in names:
        raise InputError(
            f"Column {label!r} is both the label and a feature. Name the label with label=, "
            "and leave it out of features."
        )
    return frame[names], y


def pick_features(frame: Any, key: str | None, features: Features, trained: Any) -> Any:
    """The columns to score: those named, else those `trained` on, else all but the key."""
    names = _as_list(trained if features is None else features)
    require_columns(frame, [key, *(names or [])])
    return frame[names or [name for name in frame.columns if name != key]]


def require_columns(frame: Any, names: list[Any]) -> None:
    if not hasattr(frame, "columns"):
        raise InputError(
            f"Columns cannot be chosen by name from a {type(frame).__name__}. Give a DataFrame."
        )
    if absent := [name for name in names if name is not None and name not in frame.columns]:
        raise InputError(f"The DataFrame has no column {absent}. It has {list(frame.columns)}.")


def _as_list(features: Any) -> list[Any] | None:
    if features is None:
        return None
    return [features] if isinstance(features, str) else list(features)
