"""Imports run down the layers, and the heavy libraries load only when they are used."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "bayesmix"
# From the bottom. A part may import from earlier rows only, so the engines cannot import one another.
LAYERS = [
    {"_version"},
    {"core"},
    {"data", "datasets"},
    {"spec", "cluster"},
    {"em", "sampling"},
    {"posterior"},
    {"models"},
    {"estimators"},
    {"plot"},
    {"analysis"},
    {"storage", "report"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {part: height for height, parts in enumerate(LAYERS) for part in parts}
HEAVY = {"pymc", "pytensor", "arviz", "numba", "matplotlib"}


def part_of(file):
    return file.relative_to(PACKAGE).with_suffix("").parts[0]


def module_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {file: ast.parse(file.read_text(encoding="utf-8")) for file in PACKAGE.rglob("*.py")}
MODULES = set(map(module_of, TREES))


def nodes_that_run(node):
    """All but the imports that only annotations need."""
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from nodes_that_run(child)


def imported_modules(file, walk=ast.walk):
    """The package's own, wherever in the file the import stands."""
    package, found = ".".join(file.relative_to(PACKAGE.parent).parent.parts), set()
    for node in walk(TREES[file]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            named = [f"{module}.{alias.name}" for alias in node.names]
            found |= {name if name in MODULES else module for name in named}
    return found & MODULES


def imported_parts(file):
    return {(*name.split("."), "__init__")[1] for name in imported_modules(file)}


def private_attributes(tree):
    """Each `owner._name`, as (owner, name), and each name that `getattr` is given."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
            yield ast.unparse(node.value), node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            owner, name = node.args[:2]
            if isinstance(name, ast.Constant) and re.match("_[a-z]", name.value):
                yield ast.unparse(owner), name.value


def names_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.attr if isinstance(node, ast.Attribute) else node.id


def test_every_part_has_a_layer():
    assert {part_of(file) for file in PACKAGE.rglob("*.py")} == set(HEIGHT)


def test_imports_run_down_the_layers():
    upward = {
        (file.relative_to(PACKAGE).as_posix(), part)
        for file in PACKAGE.rglob("*.py")
        for part in imported_parts(file) - {part_of(file)}
        if HEIGHT[part] >= HEIGHT[part_of(file)]
    }
    assert not upward


def test_no_modules_import_one_another_in_a_cycle():
    graph = {module_of(file): imported_modules(file, nodes_that_run) for file in TREES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert not [name for name, count in names.items() if count > 1]


def test_no_package_reads_the_private_attributes_of_another():
    defined = {part: set() for part in HEIGHT}
    for file, tree in TREES.items():
        defined[part_of(file)].update(names_defined(tree))
    ours = set().union(*defined.values())
    strays = {
        (module_of(file), f"{owner}.{name}")
        for file, tree in TREES.items()
        for owner, name in private_attributes(tree)
        if owner not in ("self", "super()") and name in ours - defined[part_of(file)] - {"_repr_html_"}
    }
    assert not strays


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import bayesmix", HEAVY),
        ("import bayesmix.cli", HEAVY | {"numpy", "pandas"}),
        ("import bayesmix as bm; bm.compare, bm.EMMixture, bm.BayesMixture, bm.load", HEAVY),
    ],
)
def test_importing_loads_no_heavy_library(code, unwanted):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(
        command, cwd=PACKAGE.parent, capture_output=True, text=True, check=True
    ).stdout.split()
    assert "bayesmix" in loaded
    assert not unwanted & set(loaded)
