"""The reference lists every public name, and no name that is gone."""

import re
from pathlib import Path

import pytest

import bayesmix as bm

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")


def test_the_top_level_is_as_listed():
    assert set(re.findall(r"`bm\.(\w+)", PAGE)) == set(bm.__all__) - {"__version__"}
    assert all(getattr(bm, name) is not None for name in bm.__all__)


@pytest.mark.parametrize("module", ["models", "cluster", "plot"])
def test_each_module_is_as_listed(module):
    row = next(line for line in PAGE.splitlines() if line.startswith(f"| [`bm.{module}`]"))
    assert set(re.findall(r"`(\w+)`", row)) == set(getattr(bm, module).__all__)
