"""One file of a log: opening it, and knowing that it still is the file that was found."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Self

import pyarrow as pa
from fsspec import AbstractFileSystem

from ctr_dask.errors import InputError, scrub

CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
WHOLE, WHOLE_OVER_HTTP = 2**16, 5 * 2**20  # Files up to this size are fetched in one request.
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
PROBES, PROBE_BYTES = 16, 4096


class LocalStamp(NamedTuple):
    """A local file as it was found. `probes` is a digest of bytes from all over it."""

    inode: int
    size: int
    modified: int
    changed: int
    probes: bytes

    @classmethod
    def of(cls, stream: IO[bytes]) -> Self:
        now = os.fstat(stream.fileno())
        probes = _probes(stream, now.st_size)
        return cls(now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns, probes)

    def holds(self, file: "File", stream: IO[bytes]) -> bool:
        """Whether the bytes that were found are still there. More may have been appended."""
        now = os.fstat(stream.fileno())
        if (now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns) == self[:-1]:
            return True
        # Another machine may number the same file otherwise, and `chmod` counts as a change.
        alike = (now.st_size, now.st_mtime_ns) == (self.size, self.modified)
        grown = now.st_size > self.size and now.st_ino == self.inode
        return (alike or grown) and _probes(stream, self.size) == self.probes


class RemoteStamp(NamedTuple):
    """The entry of a store's listing, such as the ETag, that changes with the file."""

    key: str
    value: str

    @classmethod
    def of(cls, system: AbstractFileSystem, path: str, listed: Mapping[str, Any]) -> Self:
        # A listing may give times in another form than a look at one file does.
        tags = [key for key in ("ETag", "etag") if key in listed]
        info = listed if tags else system.info(path)
        key = next((key for key in (*tags, *STAMPS) if key in info), "")
        return cls(key, str(info.get(key)).strip('"'))

    def holds(self, file: "File", stream: IO[bytes]) -> bool:
        file.system.invalidate_cache(file.path)
        now = file.system.info(file.path)
        return bool(
            now["size"] == file.size and str(now.get(self.key, self.value)).strip('"') == self.value
        )


@dataclass(frozen=True)
class File:
    """One file. `folders` has the `key=value` folders above it; `name` is safe to show."""

    name: str
    size: int
    version: str
    folders: tuple[tuple[str, str], ...]
    own_folders: tuple[str, ...]  # the keys that lie below the folder or pattern given
    path: str = field(repr=False)
    url: str = field(repr=False)  # with any password, and any archive that it lies in
    system: AbstractFileSystem = field(repr=False, compare=False)
    stamp: LocalStamp | RemoteStamp = field(repr=False, compare=False)

    @property
    def codec(self) -> str | None:
        return CODECS.get(os.path.splitext(self.name)[1].lower())

    @property
    def local(self) -> bool:
        return isinstance(self.stamp, LocalStamp)

    @contextmanager
    def open(self, ahead: int = 0) -> Iterator[IO[bytes]]:
        """The file's bytes as stored. From afar, each read fetches `ahead` bytes more than it asks.

        A failure to read is an `InputError`. So is a file that has changed since it was found,
        which shows when the block ends: only then can what was read be trusted.
        """
        with reporting(self.name, self.url, self.system.storage_options):
            stream = self.system.open(self.path, "rb", **self._fetching(ahead))
        with stream:
            try:
                yield stream
            except Exception as error:
                # Each store has its own family of errors.
                if isinstance(error, InputError | MemoryError) or (
                    self.local and not isinstance(error, OSError | pa.ArrowInvalid)
                ):
                    raise
                raise InputError(
                    f"{self.name}: cannot be read "
                    f"({_cause(error, self.url, self.system.storage_options)}). "
                    "It may be damaged or cut off: copy or write it again."
                ) from None
            finally:
                self._check_unchanged(stream)

    def _fetching(self, ahead: int) -> dict[str, Any]:
        """Left alone, s3fs fetches 50 MiB beyond each read."""
        if self.local:
            return {}
        # A plain web server cannot send part of a file.
        if self.size <= (WHOLE_OVER_HTTP if "http" in self.system.protocol else WHOLE):
            return {"cache_type": "all"}
        return {"cache_type": "readahead", "block_size": ahead} if ahead else {"cache_type": "none"}

    def _check_unchanged(self, stream: IO[bytes]) -> None:
        with reporting(self.name, self.url, self.system.storage_options):
            if not self.stamp.holds(self, stream):
                raise InputError(
                    f"{self.name} changed while it was being read. Run again once nothing "
                    "rewrites it, or on a copy."
                )

    def with_folders(self, table: pa.Table) -> pa.Table:
        """`table` with a column for each `key=value` folder."""
        for key, value in self.folders:
            if key not in table.column_names:
                table = table.append_column(key, pa.repeat(value, len(table)))
        return table


def _probes(stream: IO[bytes], size: int) -> bytes:
    digest, last = hashlib.blake2b(digest_size=16), max(size - PROBE_BYTES, 0)
    for offset in (*range(0, last, max(last // PROBES, PROBE_BYTES)), last):
        # Not through the stream, whose buffer may hold the bytes as they were.
        os.lseek(stream.fileno(), offset, os.SEEK_SET)
        digest.update(os.read(stream.fileno(), min(PROBE_BYTES, size)))
    return digest.digest()


def forget(stream: IO[bytes], start: int, stop: int) -> None:
    """Tell the system, if it takes such hints, that these bytes will not be read again."""
    if hasattr(os, "posix_fadvise") and stop > start:
        with suppress(OSError):  # Not a local file.
            os.posix_fadvise(stream.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def short_names(names: list[str]) -> list[str]:
    """Files' names without the folder that they share.

    Examples
    --------
    >>> short_names(["/logs/1/a.csv", "/logs/2/a.csv"]), short_names(["logs/day=3/a.csv"])
    (['1/a.csv', '2/a.csv'], ['day=3/a.csv'])
    """
    folder = os.path.commonprefix(names).rpartition("/")[0]  # noqa: RUF071 (they may be URLs)
    while "=" in os.path.basename(folder):
        folder = os.path.dirname(folder)
    return [name.removeprefix(folder).lstrip("/") for name in names]


def natural_order(name: str) -> list[Any]:
    """A sort key that puts day_2 before day_10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split("([0-9]+)", name))]


@contextmanager
def reporting(name: str, url: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Put a failure to reach `url` into words."""
    try:
        yield
    except InputError as error:
        raise error from None  # What led to it may hold a secret.
    except FileNotFoundError:
        raise InputError(f"{name}: no such file or folder. Check the path.") from None
    except Exception as error:  # Each store has its own family of errors.
        remedy = "input.storage_options" if "://" in name else "its permissions"
        cause = _cause(error, url, options)
        raise InputError(f"{name}: cannot be opened ({cause}). Check {remedy}.") from None


def _cause(error: Exception, url: str, options: Mapping[str, Any]) -> str:
    """A store's own words, less the secrets that it was given."""
    secrets = re.findall(r"://[^/:]*:([^/]+)@", url) + re.findall(r"https?://[^?]*\?(.+)", url)
    pending = list(options.values())
    for value in pending:
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, str):
            secrets.append(value)
    return scrub(str(error) or type(error).__name__, secrets)
