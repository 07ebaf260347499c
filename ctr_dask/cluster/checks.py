"""Finding out, before work starts, whether every worker can do it."""

import asyncio
import os
import pkgutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import metadata
from typing import Any

import fsspec
from distributed import Client

from ctr_dask.errors import InputError

Options = Mapping[str, Any]


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


VERSION = f"version {_installed('ctr-dask')}" if _installed("ctr-dask") else "an uninstalled copy"
# Their objects travel between machines, or their rounding shapes the model. Patches may differ.
LIBRARIES = {
    name: ".".join((_installed(name) or "none").split(".")[:2])
    for name in ("scikit-learn", "numpy", "scipy", "numba", "pyarrow", "pandas", "dask", "dask-ml")
}


def check_package(client: Client, workers: list[str]) -> None:
    """Name the machines that lack this version of the package, or of a library under it."""
    faults = {
        who: f"cannot import it ({answer})" if isinstance(answer, Exception) else f"has {answer}"
        for who, answer in _ask(client, workers, "VERSION").items()
        if answer != VERSION
    }
    if faults:
        raise InputError(
            f"This machine has {VERSION} of ctr-dask, but {_listed(faults)}. "
            "Install the same version on every machine of the cluster."
        )
    answers = _ask(client, workers, "LIBRARIES")
    for name, mine in LIBRARIES.items():
        theirs = {who: told[name] for who, told in answers.items() if isinstance(told, dict)}
        if faults := {who: f"has {version}" for who, version in theirs.items() if version != mine}:
            raise InputError(
                f"This machine has {name} {mine}, but {_listed(faults)}. "
                f"Install '{name}=={mine}.*' on every machine of the cluster."
            )


def _ask(client: Client, workers: list[str], name: str) -> dict[str, Any]:
    """What a name in this module is on `workers`, and on the scheduler, which unpickles graphs."""
    # A function of the standard library, so that the question needs nothing installed.
    question = pkgutil.resolve_name, f"{__name__}:{name}"
    answers = client.run(*question, workers=workers, on_error="return")
    # A worker that died while being asked will get no work either.
    answers = {
        f"worker {at}": told for at, told in answers.items() if not isinstance(told, OSError)
    }
    try:
        answers["the scheduler"] = client.run_on_scheduler(*question)
    except (ImportError, AttributeError) as error:
        answers["the scheduler"] = error
    return answers


def check_visible(
    client: Client,
    urls: Iterable[str | os.PathLike[str]],
    options: Options,
    writable: bool,
    workers: list[str] | None = None,
) -> None:
    """Name the workers that cannot read `urls`, or cannot write where this process would."""
    names = [os.fspath(url) for url in urls]
    with ExitStack() as stack:
        probes = (
            [stack.enter_context(_marker(url, options)) for url in names] if writable else names
        )
        answers = client.run(
            _first_fault, probes, options, writable, workers=workers, on_error="ignore"
        )
    verb = "write to" if writable else "read"
    faults = {
        f"worker {address}": f"cannot {verb} {names[answer[0]]} ({answer[1]})"
        for address, answer in answers.items()
        if answer
    }
    if faults:
        raise InputError(
            f"On this cluster, {_listed(faults)}. "
            "Use a path that every worker shares, or a URL such as s3://bucket/key."
        )


@contextmanager
def _marker(url: str, options: Options) -> Iterator[str]:
    """A new file at or beside `url`. A worker's own folder of the same name will not hold it."""
    files, folder = fsspec.url_to_fs(url, **options)
    try:
        while not files.isdir(folder) and files._parent(folder) not in ("", folder):
            folder = files._parent(folder)
        marker = f"{folder}/.ctr-dask-{uuid.uuid4().hex}"
        files.pipe_file(marker, b"")
    except OSError as error:
        raise InputError(
            f"Cannot write to {url} ({_reason(error)}). Choose another place."
        ) from None
    try:
        yield files.unstrip_protocol(marker)
    finally:
        files.rm_file(marker)


async def _first_fault(urls: list[str], options: Options, write: bool) -> tuple[int, str] | None:
    def fault(url: str) -> str | None:
        try:
            files, path = fsspec.url_to_fs(url, **options)
            files.invalidate_cache()
            if files.info(path)["type"] == "file":
                files.open(path).close()
            if write:
                probe = f"{path}-{uuid.uuid4().hex}"
                files.pipe_file(probe, b"")
                files.rm_file(probe)
        except Exception as error:  # Each file system has errors of its own.
            return _reason(error)
        return None

    def first() -> tuple[int, str] | None:
        with ThreadPoolExecutor(16) as pool:
            return next(((at, why) for at, why in enumerate(pool.map(fault, urls)) if why), None)

    return await asyncio.to_thread(first)  # The worker's event loop must keep answering.


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "not found"
    return getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"


def _listed(faults: dict[str, str]) -> str:
    alike = defaultdict(list)
    for who, fault in sorted(faults.items()):
        alike[fault].append(who)
    return "; ".join(f"{', '.join(names)} {fault}" for fault, names in alike.items())
