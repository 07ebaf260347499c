"""Public names that import their module on first use, so that a package opens quickly."""

import gc
from collections.abc import Callable
from importlib import import_module
from typing import Any


def quick_import(module: str) -> Any:
    """Import without collecting garbage, which would scan the new objects again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(module)
    finally:
        if collecting:
            gc.enable()


def lazy_exports(
    package: str, exports: dict[str, list[str]]
) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, for names listed by their submodule."""
    homes = {name: module for module, names in exports.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(quick_import(f"{package}.{homes[name]}"), name)

    return sorted(homes), find
