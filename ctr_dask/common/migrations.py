"""Bringing the content of an archive of format version 1, which 0.1.0 wrote, to version 2."""

from typing import Any

import numpy as np


def from_version_1(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    """`content` of a "model", a "training state" or a "checkpoint", changed in place."""
    _crosses_as_lists(content)
    for column in content["schema"]["columns"] if kind == "model" else ():
        column |= {"missing": [], "verbatim": True}
    if kind == "checkpoint":
        content["job"]["verbatim"] = True
    return content


def _crosses_as_lists(content: dict[str, Any]) -> None:
    """In every featurizer, however deep. Without lists of its own it pools them, as it did."""
    for name, part in content.items():
        if name == "featurizer":
            part |= {"crosses": part.pop("pairs").tolist(), "n_lists": 0}
        elif name == "pairwise" and part:
            part["layout"] = np.append(part["layout"], 0)
        elif isinstance(part, dict) and name != "params":
            _crosses_as_lists(part)
