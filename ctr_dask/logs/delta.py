"""Tables whose folder keeps removed files beside the live ones: Delta Lake, Iceberg and Hudi."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import dirname
from tempfile import TemporaryDirectory
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem

from ctr_dask.errors import InputError

DELTA_LOG = "_delta_log"
WAY_OUT = "Write its rows out as plain Parquet, or give them as a DataFrame."


def live_files(
    system: AbstractFileSystem, root: str, pattern: Sequence[str], paths: list[str]
) -> list[str]:
    """`paths`, which `pattern` found below `root`, less those that a table no longer counts."""
    for folder in _possible_tables(paths):
        inside = {path for path in paths if path.startswith(f"{folder}/")}
        if _exists(system, f"{folder}/.hoodie/hoodie.properties"):
            raise _refusal(folder, "a Hudi table")
        if (
            any(path.startswith(f"{folder}/data/") for path in inside)
            and _exists(system, f"{folder}/metadata")
            and any(".metadata.json" in name for name in system.find(f"{folder}/metadata"))
        ):
            raise _refusal(folder, "an Iceberg table")
        if _exists(system, f"{folder}/{DELTA_LOG}"):
            live = {f"{folder}/{name}" for name in _live_names(system, folder)}
            wanted = {path for path in live if path.startswith(f"{root}/") and not pattern}
            if lost := wanted - inside:
                raise InputError(
                    f"The Delta table {folder} lists {min(lost)}, which is not there. "
                    "Copy the whole table, or repair it."
                )
            paths = [path for path in paths if path in live or path not in inside]
    return paths


def _possible_tables(paths: list[str]) -> list[str]:
    """The folders above Parquet files, since a pattern may reach into a table."""
    folders: set[str] = set()
    for path in paths:
        if path.endswith(".parquet"):
            # Asking about each partition would take long from afar.
            folder = re.sub(r"(/[^/]+=[^/]*)+$", "", dirname(path))
            while folder.strip("/") and folder not in folders:
                folders.add(folder)
                folder = dirname(folder)
    return sorted(folders)


def _exists(system: AbstractFileSystem, path: str) -> bool:
    with suppress(PermissionError):  # Folders above the log may be closed to this user.
        return bool(system.exists(path))
    return False


def _live_names(system: AbstractFileSystem, folder: str) -> list[str]:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f"{folder} is a Delta table, whose log says which files are live. "
            "To read it: pip install 'ctr-dask[delta]'."
        ) from None
    with TemporaryDirectory() as copy:
        place = folder
        if "file" not in system.protocol:
            # Through fsspec, so that the endpoint and the keys are given in only one way.
            place, log = copy, f"{folder}/{DELTA_LOG}"
            names = system.find(log)
            targets = [Path(copy, DELTA_LOG, name[len(log) + 1 :]) for name in names]
            system.get(names, [str(path) for path in targets])
        try:
            table = DeltaTable(place)
            settings, features = table.metadata().configuration, table.protocol().reader_features
            if settings.get("delta.columnMapping.mode", "none") != "none":
                raise _refusal(folder, "a Delta table with column mapping", "renamed columns")
            if "deletionVectors" in (features or ()) and pa.table(table.deletion_vectors()):
                raise _refusal(folder, "a Delta table with deletion vectors")
            return [unquote(name) for name in pa.table(table.get_add_actions())["path"].to_pylist()]
        except DeltaError as error:
            raise InputError(
                f"The Delta table {folder} cannot be read ({error}). {WAY_OUT}"
            ) from None


def _refusal(folder: str, kind: str, risk: str = "deleted rows") -> InputError:
    return InputError(f"{folder} is {kind}, whose files may hold {risk}. {WAY_OUT}")
