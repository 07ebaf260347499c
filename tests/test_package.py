"""The package as a whole: what it declares, and what tools that only read it see."""

import ast
import re
import sys
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ctr_dask

PACKAGE = Path(ctr_dask.__file__).parent
NODES = [
    node for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text("utf-8")))
]


def test_what_is_imported_is_declared():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    lines = [line for group in (project["dependencies"], *extras) for line in group]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    modules = {node.module for node in NODES if isinstance(node, ast.ImportFrom)}
    modules |= {each.name for node in NODES if isinstance(node, ast.Import) for each in node.names}
    providers = metadata.packages_distributions()
    for name in {name.split(".")[0] for name in modules} - {"ctr_dask", *sys.stdlib_module_names}:
        assert declared & set(map(canonicalize_name, providers.get(name, [name]))), name


@pytest.mark.parametrize("name", ["ctr_dask", "ctr_dask.models"])
def test_type_checkers_are_told_of_the_very_objects_that_are_exported(name):
    package = import_module(name)
    source = Path(package.__file__).read_text()
    stated = re.findall(r"from (\S+) import \(?\s*(\w+) as \2", source)
    assert sorted(public for _, public in stated) == package.__all__
    for module, public in stated:
        assert getattr(package, public) is getattr(import_module(module), public)
    assert (PACKAGE / "py.typed").exists()


def test_no_two_classes_share_a_name():
    sources = (path.read_text("utf-8") for path in Path(ctr_dask.__file__).parent.rglob("*.py"))
    names = [name for text in sources for name in re.findall(r"^class ([A-Z]\w*)", text, re.M)]
    assert {name for name in names if names.count(name) > 1} == set()
