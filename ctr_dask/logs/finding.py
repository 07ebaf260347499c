"""Finding the files that paths, folders, patterns and URLs stand for."""

import fnmatch
import glob
import os
import re
import stat
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ctr_dask.common.outputs import is_own_output
from ctr_dask.errors import InputError, scrub
from ctr_dask.logs.delta import live_files
from ctr_dask.logs.files import STAMPS, File, LocalStamp, RemoteStamp, natural_order, reporting

Listing = dict[str, dict[str, Any]]


def find_files(locations: Sequence[str], options: dict[str, Any]) -> list[File]:
    """The files that are not empty, in order. None may come twice."""
    files = []
    for location in locations:
        with reporting(scrub(location), location, options):
            files += _expand(location, options)
    if not (files := [file for file in files if file.size]):
        where = locations[0] if locations else "The list of files"
        raise InputError(f"{where} is empty. Give a log with at least one row.")
    check_given_once(files)
    return files


def check_given_once(files: Iterable[File]) -> None:
    """Refuse a file that comes twice, under whatever names."""
    seen: dict[object, File] = {}
    for file in files:
        key: object = file.url
        if file.local:
            status = os.stat(file.path)
            # Some network disks number no files.
            key = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file.path)
        if key in seen:
            other = "" if seen[key].name == file.name else f" (also as {seen[key].name})"
            raise InputError(
                f"{file.name} is given twice{other}. Its rows would count double, and be tested "
                "on after they were learned. Give each file once."
            )
        seen[key] = file


def _expand(location: str, options: dict[str, Any]) -> list[File]:
    system, path = url_to_fs(location, **options)
    local = isinstance(system, LocalFileSystem)
    system.invalidate_cache()
    root, pattern = _root_and_pattern(system, path) if glob.has_magic(scrub(path)) else (path, [])
    found = dict(_walk(root, pattern)) if local else _list(system, root, pattern)
    if root not in found:
        shown = [match for match in found if not _is_hidden(match[len(root) :])]
        found = {match: found[match] for match in live_files(system, root, pattern, shown)}
        found = {match: info for match, info in found.items() if not is_own_output(match, found)}

    files = []
    for match in sorted(found, key=natural_order):
        info, url = found[match], system.unstrip_protocol(match)
        full = match if local else scrub(url)
        name = scrub(location) if match == path else full
        if info["type"] != "file" or info.get("size") is None:
            raise InputError(f"{name} is not a file of known size. Save the log to a file first.")
        key = next((key for key in STAMPS if key in info), None)
        stamp: LocalStamp | RemoteStamp
        if local:
            with reporting(name, url, options), open(match, "rb") as stream:
                stamp = LocalStamp.of(stream)
            size = stamp.size
        else:
            stamp, size = RemoteStamp.of(system, match, info), info["size"]
            url += "".join(location.partition("::")[1:]) if "http" not in system.protocol else ""
        # A file with no stamp could change unseen, so it never counts as the same one again.
        version = f"{full}:{info[key] if key else uuid.uuid4()}"
        folders, own = tuple(_folders(match).items()), tuple(_folders(match[len(root) :]))
        files.append(File(name, size, version, folders, own, match, url, system, stamp))
    if not files:
        raise InputError(f"{location}: no files found. Check the path.")
    return files


def _root_and_pattern(system: AbstractFileSystem, path: str) -> tuple[str, list[str]]:
    """A name that exists is no pattern, whatever brackets it holds."""
    parts = path.split("/")
    for place, part in enumerate(parts):
        if glob.has_magic(part) and not system.exists("/".join(parts[: place + 1])):
            return "/".join(parts[:place]), parts[place:]
    return path, []


def _walk(path: str, pattern: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Local files. Unlike fsspec's `find`, it enters links and stops at what it cannot read."""
    with reporting(path, path, {}):
        status = os.stat(path or "/")
        folder = stat.S_ISDIR(status.st_mode)
        names = os.listdir(path or "/") if folder else []
    if not (folder or pattern):
        kind = "file" if stat.S_ISREG(status.st_mode) else "other"
        yield path, {"type": kind, "size": status.st_size, "mtime": status.st_mtime}
    first, rest = (pattern[0], pattern[1:]) if pattern else ("*", [])
    if first == "**":
        yield from _walk(path, rest) if rest else ()
        first, rest = "*", pattern if rest else []
    for name in [first] if first in names else fnmatch.filter(names, first):
        child = f"{path}/{name}"
        if os.path.isdir(child):
            if not _is_hidden(f"{name}/"):
                yield from _walk(child, rest)
        elif not (_is_hidden(name) or (rest and os.path.exists(child))):
            yield from _walk(child, rest)


def _list(system: AbstractFileSystem, root: str, pattern: Sequence[str]) -> Listing:
    if pattern:
        start = [glob.escape(root)] if root or system.root_marker else []
        matches = system.glob("/".join([*start, *pattern]), detail=True)
    else:
        matches = {root: system.info(root)}
    found: Listing = {}
    for match, info in matches.items():
        found |= system.find(match, detail=True) if info["type"] == "directory" else {match: info}
    return found


def _is_hidden(below: str) -> bool:
    """Drafts and bookkeeping. A folder such as `_day=1` is a column, as it is in Spark."""
    return bool(re.search(r"(^|/)(\.|_(?!\w*=[^/]*/)|lost\+found/)", below))


def _folders(path: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in path.split("/")[:-1] if "=" in part[1:])
    return {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
