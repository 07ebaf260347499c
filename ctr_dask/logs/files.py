"""Finding a log's files, wherever they are, and opening them without showing any secret."""

import glob
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ctr_dask.errors import InputError

STAMPS = (
    "mtime",
    "ETag",
    "etag",
    "LastModified",
    "Last-Modified",
    "last_modified",
    "updated",
    "created",
)
CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}


def public(location: str) -> str:
    """A URL without its password or signature.

    Examples
    --------
    >>> public("https://ann:pw@example.org/log.csv?token=abc")
    'https://example.org/log.csv'
    """
    location = re.sub(r"://[^/]*@", "://", location)
    return re.sub(r"(https?://[^?]*)\?.*", r"\1", location)


@dataclass(frozen=True)
class File:
    """One file. `folders` has the `key=value` folders above it; `name` is safe to show."""

    name: str
    size: int
    version: str
    folders: tuple[tuple[str, str], ...]
    own_folders: tuple[str, ...]  # the keys that lie below the folder or pattern given
    path: str = field(repr=False)
    system: AbstractFileSystem = field(repr=False, compare=False)

    @property
    def codec(self) -> str | None:
        return CODECS.get(os.path.splitext(self.name)[1].lower())

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes as stored. A failure to read them is an `InputError`."""
        with _reporting(self.name, self.path, self.system.storage_options, ()):
            stream = self.system.open(self.path, "rb")
        try:
            with stream:
                yield stream
        except (OSError, pa.ArrowInvalid) as error:
            cause = _scrubbed(error, self.path, self.system.storage_options)
            raise InputError(
                f"{self.name}: cannot be read ({cause}). It may be damaged or cut off: "
                "copy or write it again."
            ) from None

    def with_folders(self, table: pa.Table) -> pa.Table:
        """`table` with a column for each `key=value` folder."""
        for key, value in self.folders:
            if key not in table.column_names:
                table = table.append_column(key, pa.repeat(value, len(table)))
        return table


def forget(stream: IO[bytes], start: int, stop: int) -> None:
    """Tell the system, if it takes such hints, that these bytes will not be read again."""
    if hasattr(os, "posix_fadvise") and stop > start:
        with suppress(OSError):  # Not a local file.
            os.posix_fadvise(stream.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def find_files(locations: Sequence[str], options: dict[str, Any]) -> list[File]:
    """The files, not empty, that paths, folders, patterns and URLs stand for."""
    files = []
    for location in locations:
        with _reporting(public(location), location, options, (InputError,)):
            files += _expand(location, options)
    if not any(file.size for file in files):
        where = public(locations[0]) if locations else "The list of files"
        raise InputError(f"{where} is empty. Give a log with at least one row.")
    return [file for file in files if file.size]


def _expand(location: str, options: dict[str, Any]) -> list[File]:
    system, path = url_to_fs(location, **options)
    local = isinstance(system, LocalFileSystem)
    system.invalidate_cache()
    pattern = glob.has_magic(public(location)) and not (local and system.exists(path))
    if pattern:
        root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        matches = system.glob(path, detail=True)
    else:
        root, matches = path.rstrip("/"), {path: system.info(path)}
    found: dict[str, dict[str, Any]] = {}
    for match, info in matches.items():
        if info["type"] == "directory":
            found |= system.find(match, detail=True)
        else:
            found[match] = info

    files = []
    for match in sorted(found, key=natural_order):
        below = match[len(root) :].split("/")
        if any(part.startswith((".", "_")) and "=" not in part for part in below):
            continue
        info = system.info(match) if found[match].get("islink") else found[match]
        full = match if local else public(system.unstrip_protocol(match))
        name = public(location) if match == path else full
        if info["type"] != "file" or info.get("size") is None:
            raise InputError(f"{name} is not a file of known size. Save the log to a file first.")
        # A file with no stamp could change unseen, so it never counts as the same one again.
        version = f"{full}:{next((info[key] for key in STAMPS if key in info), uuid.uuid4())}"
        folders = tuple(_folders(match.split("/")).items())
        own = tuple(_folders(below))
        files.append(File(name, info["size"], version, folders, own, match, system))
    if not files:
        raise InputError(f"{public(location)}: no files found. Check the path.")
    return files


def _folders(parts: list[str]) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in parts[:-1] if "=" in part[1:])
    return {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}


def natural_order(name: str) -> list[Any]:
    """A sort key that puts day_2 before day_10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split("([0-9]+)", name))]


@contextmanager
def _reporting(
    name: str, location: str, options: dict[str, Any], passing: tuple[type[Exception], ...]
) -> Iterator[None]:
    try:
        yield
    except passing:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: no such file or folder. Check the path.") from None
    except Exception as error:  # Each store has its own family of errors.
        remedy = "input.storage_options" if "://" in name else "its permissions"
        cause = _scrubbed(error, location, options)
        raise InputError(f"{name}: cannot be opened ({cause}). Check {remedy}.") from None


def _scrubbed(error: Exception, location: str, options: dict[str, Any]) -> str:
    secrets = re.findall(r"://[^/:]*:([^/]+)@", location)
    secrets += re.findall(r"https?://[^?]*\?(.+)", location)
    pending = list(options.values())
    for value in pending:
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, str) and value:
            secrets.append(value)
    message = str(error) or type(error).__name__
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message
