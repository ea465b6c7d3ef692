"""Imports run down the layers, and the heavy libraries load only when they are used."""

import ast
import subprocess
import sys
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
    {"em", "sampling", "models"},
    {"posterior"},
    {"discriminant"},
    {"estimators"},
    {"comparison", "storage"},
    {"plot"},
    {"report"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {part: height for height, parts in enumerate(LAYERS) for part in parts}
# `Comparison.to_html` imports the report when it is called.
EXCEPTIONS = {("comparison/result.py", "report")}
HEAVY = {"pymc", "pytensor", "arviz", "numba", "matplotlib"}


def part_of(file):
    return file.relative_to(PACKAGE).with_suffix("").parts[0]


def imported_parts(file):
    """Wherever in the file the import stands. A name from the package's top level counts as `__init__`."""
    package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
    names = []
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    parts = {name.partition(".")[2].partition(".")[0] for name in names if name.split(".")[0] == "bayesmix"}
    return {part if part in HEIGHT else "__init__" for part in parts}


def test_every_part_has_a_layer():
    assert {part_of(file) for file in PACKAGE.rglob("*.py")} == set(HEIGHT)


def test_imports_run_down_the_layers():
    upward = {
        (file.relative_to(PACKAGE).as_posix(), part)
        for file in PACKAGE.rglob("*.py")
        for part in imported_parts(file) - {part_of(file)}
        if HEIGHT[part] >= HEIGHT[part_of(file)]
    }
    assert upward == EXCEPTIONS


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
