"""Bringing the content of an archive of format version 1, which 0.1.0 wrote, to version 2."""

from typing import Any

import numpy as np


def from_version_1(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    """`content` of a "model", a "training state" or a "checkpoint", changed in place."""
    _crosses_as_lists(content)
    for column in content["schema"]["columns"] if kind == "model" else ():
        column |= {"missing": [], "verbatim": True}
    if kind == "model":
        content["baseline"] = _baseline_by_name(content["baseline"], content["schema"]["columns"])
        if content["scorer_kind"] == "trees":
            content["scorer"]["inputs"]["crossing"] = None
    if kind == "checkpoint":
        content["job"]["verbatim"] = True
        content["job"]["settings"]["pilot"] = {"enabled": False}
    return content


def settings_from_any_version(tables: dict[str, Any]) -> dict[str, Any]:
    """A run's settings.toml repeats that run, and 0.1.0 had no pilot.

    Such a file spells out every setting, which tells it from one that was written by hand.
    """
    spelled = {"train": "checkpoint_seconds", "features": "factor_slots", "tune": "memory"}
    written = all(isinstance(t := tables.get(k), dict) and key in t for k, key in spelled.items())
    return {"pilot": {"enabled": False}} | tables if written else tables


def _baseline_by_name(baseline: dict[str, Any], columns: list[dict[str, Any]]) -> dict[str, Any]:
    """Counts by position become shares by name. Nothing else was kept of the training rows."""
    categories = [c["name"] for c in columns if c["role"] == "category" and not c["many"]]
    numbers = [c["name"] for c in columns if c["role"] == "number"]
    gaps, rows = baseline["gaps"], max(baseline["gaps"]["rows"], 1)
    return {
        "rows": rows,
        "missing": dict(zip(categories + numbers, (gaps["missing"] / rows).tolist(), strict=True)),
        "unseen": dict(zip(categories, (gaps["unseen"] / rows).tolist(), strict=True)),
        "familiar": baseline["familiar"],
        "shares": None,
        "tokens": {},
        "numbers": {},
    }


def _crosses_as_lists(content: dict[str, Any]) -> None:
    """In every featurizer, however deep. Without lists of its own it pools them, as it did."""
    for name, part in content.items():
        if name == "featurizer":
            part |= {"crosses": part.pop("pairs").tolist(), "n_lists": 0}
        elif name == "pairwise" and part:
            part["layout"] = np.append(part["layout"], 0)
        elif isinstance(part, dict) and name != "params":
            _crosses_as_lists(part)
