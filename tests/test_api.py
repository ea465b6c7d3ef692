"""The reference lists every public name and no other, with the signatures that the code has."""

import ast
import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

import bayesmix as bm
from tests.reference import two_groups

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
BRIEF = {"draws": 20, "tune": 20, "n_particles": 50, "random_state": 0, "progress": False}


def check_signature(function, written):
    """`written` may leave out a default, and with a final `...` some keywords."""
    own = {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}
    parts = [part.strip() for part in written.split(",") if part.strip()]
    complete, parts = parts[-1:] != ["..."], [part for part in parts if part != "..."]
    star = parts.index("*") if "*" in parts else len(parts)
    listed = dict((*part.split("="), None)[:2] for part in parts if part != "*")
    assert set(listed) == set(own) if complete else set(listed) < set(own), function
    assert list(listed)[:star] == list(own)[:star], function
    for position, (name, default) in enumerate(listed.items()):
        assert (own[name].kind is inspect.Parameter.KEYWORD_ONLY) == (position >= star), (function, name)
        assert default is None or ast.literal_eval(default) == own[name].default, (function, name)


def test_the_top_level_is_as_listed():
    assert set(re.findall(r"`bm\.(\w+)", PAGE)) == set(bm.__all__) - {"__version__"}
    assert all(getattr(bm, name) is not None for name in bm.__all__)


@pytest.mark.parametrize("module", ["models", "cluster", "plot"])
def test_each_module_is_as_listed(module):
    row = next(line for line in PAGE.splitlines() if line.startswith(f"| [`bm.{module}`]"))
    assert set(re.findall(r"`(\w+)`", row)) == set(getattr(bm, module).__all__)


@pytest.mark.parametrize(("name", "written"), re.findall(r"`bm\.([\w.]+)\(([^`]*)\)`", PAGE))
def test_the_signature_is_as_listed(name, written):
    check_signature(reduce(getattr, name.split("."), bm), written)


@pytest.mark.parametrize("written", ["fit", "path, fit", "fit, *, path", "fit, path=None", "fit, path, sep"])
def test_a_wrong_signature_is_caught(written):
    with pytest.raises(AssertionError):
        check_signature(bm.save, written)


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # the chains are far too short
@pytest.mark.parametrize(
    "name", ["EMMixture", "BayesMixture", "RecursiveMixture", "DecisionDirected", "MixtureDiscriminant"]
)
def test_an_estimator_has_the_members_listed_for_it(name):
    estimator, (X, y) = getattr(bm, name)(), two_groups()
    estimator.set_params(**{key: value for key, value in BRIEF.items() if key in estimator.get_params()})
    fit = estimator.fit(X, y) if name == "MixtureDiscriminant" else estimator.fit(X, labels=y)
    rows = [line.split("|")[1:] for line in PAGE.splitlines() if re.match(r"\| `[A-Z]", line)]
    listed = " ".join(" ".join(cells) for who, *cells in rows if f"`{name}`" in who)
    members = re.findall(r"`(\w+)(\([^`]*\))?`", listed)
    assert len(members) > 10
    for member, written in members:
        assert member in dir(fit)
        if written:
            check_signature(getattr(fit, member), written[1:-1])
