"""The file format of models and checkpoints: JSON and NumPy arrays in a zip. No pickle."""

import json
import os
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from ctr_dask.common.atomic import replacing
from ctr_dask.common.migrations import from_version_1
from ctr_dask.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
SEAL_BYTES = 8
SPARSE_FROM = 1 << 12  # Smaller arrays are always written whole.


def write_archive(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Save nested dicts, lists, scalars and arrays atomically. Equal content gives equal bytes."""
    arrays: list[np.ndarray] = []

    def add(array: np.ndarray) -> str:
        arrays.append(array)
        return f"{len(arrays) - 1}.npy"

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"cannot save a {type(value).__name__}")
        if value.size >= SPARSE_FROM and value.dtype.kind in "fiub":
            used = value.reshape(-1) != 0
            if np.count_nonzero(used) < value.size // 4:
                places = np.flatnonzero(used).astype(np.min_scalar_type(value.size))
                kept = value.reshape(-1)[places]
                return {"$array": add(kept), "places": add(places), "shape": value.shape}
        return {"$array": add(value)}

    manifest = {"kind": kind, "format_version": FORMAT_VERSION, "content": content}
    text = json.dumps(manifest, default=describe, indent=1)
    with replacing(path) as draft, open(draft, "w+b") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(SEAL_BYTES)
            archive.writestr(zipfile.ZipInfo(MANIFEST), text)
            for number, array in enumerate(arrays):
                with archive.open(
                    zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True
                ) as member:
                    np.save(member, array, allow_pickle=False)
        file.write(_seal(file))
        file.flush()
        os.fsync(file.fileno())


def read_archive(path: str | os.PathLike[str], kind: str) -> Any:
    """What `write_archive` saved."""
    try:
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            text = archive.read(MANIFEST)
            header = json.loads(text)
            found, version = header["kind"], int(header["format_version"])
            if found == kind and version <= FORMAT_VERSION:
                sound = not archive.testzip() if version == 1 else _seal(file) == file.read()
                if not sound:
                    raise zipfile.BadZipFile("its checksum does not match")
                content = json.loads(text, object_hook=lambda d: _restore(archive, d))["content"]
                return from_version_1(kind, content) if version == 1 else content
    except FileNotFoundError:
        raise InputError(f"{path}: no such {kind} file.") from None
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Damage can lead zipfile to any kind of error.
        raise InputError(f"{path} is not a ctr-dask {kind}, or is damaged ({error}).") from None
    if found != kind:
        raise InputError(f"{path} is a {found}, not a {kind}.")
    raise InputError(
        f"{path} has format version {version}, and this ctr-dask reads up to "
        f"{FORMAT_VERSION}. Upgrade ctr-dask."
    )


def _seal(file: IO[bytes]) -> bytes:
    """A checksum of all but the file's last bytes, the zip's comment, at which it stops.

    Those of the zip itself leave out its headers.
    """
    left, value = file.seek(-SEAL_BYTES, os.SEEK_END), 0
    file.seek(0)
    while chunk := file.read(min(left, 1 << 20)):
        left, value = left - len(chunk), zlib.crc32(chunk, value)
    return b"%08x" % value


def _restore(archive: zipfile.ZipFile, entry: dict[str, Any]) -> Any:
    if "$array" not in entry:
        return entry

    def load(name: str) -> np.ndarray:
        with archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    values = load(entry["$array"])
    if "places" not in entry:
        return values
    whole = np.zeros(entry["shape"], values.dtype)
    whole.reshape(-1)[load(entry["places"])] = values
    return whole
