"""Finding, showing and matching the names of columns."""

import re
from collections.abc import Iterable, Sequence

from ctr_dask.errors import InputError
from ctr_dask.logs.schema import Schema

UNNAMED = r"(column_?|_c|f)?\d+"


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that is `name`, if need be in another letter case."""
    if name in names:
        return name
    wanted = name.strip().casefold()
    return next((other for other in names if other.strip().casefold() == wanted), None)


def require_name(name: str, names: Sequence[str], where: str) -> str:
    if found := find_name(name, names):
        return found
    raise InputError(
        f"{where} has no column {name!r}, which the settings name. "
        f"Its columns are {listing(names, 50)}."
    )


def listing(names: Iterable[str], most: int = 12) -> str:
    """Names or values for a message."""
    shown = [repr(name[:40]) for name in names]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def check_distinct(names: Sequence[str], where: str) -> None:
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        raise InputError(
            f"{where} has several columns named {listing(repeated)}. "
            "Rename them, or name all columns with --set columns.names=[...]."
        )


def is_unnamed(names: Sequence[str]) -> bool:
    """Whether columns are merely numbered, as a tool does for a file without a header."""
    return all(re.fullmatch(UNNAMED, name) for name in names)


def words(name: str) -> str:
    """`siteId` and `Site ID` as `site_id`."""
    return re.sub(r"[\W_]+", "_", re.sub("(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def match_positions(schema: Schema, width: int, folders: Sequence[str], where: str) -> list[str]:
    """The names of unnamed columns: the schema's, perhaps without its label, weight or ids."""
    columns = [column for column in schema.columns if column.name not in folders]
    for absent in (
        (),
        ("label",),
        ("label", "weight"),
        ("id", "ignored"),
        ("label", "weight", "id", "ignored"),
    ):
        if len(names := [c.name for c in columns if c.role not in absent]) == width:
            return names
    raise InputError(
        f"{where} has {width} unnamed columns; expected {len(columns)}, or one fewer without the "
        f"label: {listing(column.name for column in columns)}. "
        "Add a header, or name them with --set columns.names=[...]."
    )
