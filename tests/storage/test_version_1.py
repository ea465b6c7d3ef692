"""Files that users already have must go on opening."""

import dataclasses
import json
import shutil

import h5py
import numpy as np
import pytest

import bayesmix as bm
from bayesmix.estimators.base import result_of
from tests.storage.make_version_1 import FITS, FOLDER, OTHERS, answers, continued, drawn, plain
from tests.storage.sameness import assert_same
from tests.storage.values import VALUES

STREAMS = [name for name in FITS if name.startswith(("decision", "recursive"))]


def recorded(name, suffix=""):
    return json.loads((FOLDER / f"{name}{suffix}.json").read_text())


def errors_of(name, reading):
    """The Monte Carlo error of each figure that a fit draws for."""
    return recorded(name, ".errors")[reading] if name.startswith("recursive") else {}


def assert_holds(found, expected, where=""):
    """`found` has all that `expected` has. It may have attributes and columns that were added since."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{where}.{key}"
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair, where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-8, abs=1e-12, nan_ok=True), where
    else:
        assert found == expected, where


def assert_agree(found, expected, errors):
    for key, value in expected.items():
        if key in errors:
            # Five errors of a difference of two runs. A probability near 0 has a long tail, hence the floor.
            allowed = 5 * np.sqrt(2) * np.array(errors[key]) + 1e-3
            assert (np.abs(np.subtract(found[key], value)) <= allowed).all(), key
        else:
            assert_holds(found[key], value, key)


def test_every_file_has_a_case():
    assert {path.stem for path in FOLDER.glob("*.nc")} == {*FITS, *OTHERS}


@pytest.mark.parametrize("name", FITS)
def test_an_old_file_predicts_as_it_did(name):
    fit = bm.load(FOLDER / f"{name}.nc")
    assert_agree(answers(fit), recorded(name), errors_of(name, "drawn"))
    assert fit.summary()


@pytest.mark.parametrize("name", FITS | OTHERS)
def test_an_old_file_has_all_its_arguments_and_attributes(name):
    fit = bm.load(FOLDER / f"{name}.nc")
    found, expected, errors = plain(fit), recorded(name, ".state"), errors_of(name, "drawn")
    if isinstance(fit, bm.MixtureDiscriminant) and fit.inference == "bayes":
        # These chains are short, which went unremarked when they were saved.
        assert expected.pop("converged_")
        assert not fit.converged_
        assert "Raise" in found["notes_"].pop()
    if errors:
        assert found.pop("idata_").keys() >= expected.pop("idata_").keys()
        assert np.mean(np.equal(found.pop("labels_"), expected.pop("labels_"))) >= 0.95
        found |= drawn(fit)
        for key in ("n_components_posterior_", "n_clusters_posterior_"):
            expected[key] = expected[key]["values"]
    assert_agree(found, expected, errors)


@pytest.mark.parametrize("name", STREAMS)
def test_an_old_stream_goes_on_as_it_would_have(name):
    found = continued(bm.load(FOLDER / f"{name}.nc"))
    assert_agree(found, recorded(name, ".continued"), errors_of(name, "continued"))


@pytest.mark.parametrize("name", FITS | OTHERS)
def test_an_old_file_saves_in_the_current_format(name, tmp_path):
    fit = bm.load(FOLDER / f"{name}.nc")
    bm.save(fit, tmp_path / "fit.nc")
    assert_same(bm.load(tmp_path / "fit.nc"), fit)
    with h5py.File(tmp_path / "fit.nc") as file:
        assert file.attrs["format_version"] == 3


@pytest.mark.parametrize("name", ["em", "em_untidy", "em_missing_cells", "em_one_feature", "em_with_ties"])
def test_an_old_search_selects_another_model(name):
    fit = bm.load(FOLDER / f"{name}.nc")
    other = fit.select(1)
    assert other.bic_ == fit.bic_table_.loc[1].max()
    assert other.labels_.tolist() == [0] * len(fit.labels_)
    assert result_of(fit).kept.fitted.tolist() == list(range(40))


@pytest.mark.parametrize("name", ["conjugate_prior", "hierarchical_prior", "independent_prior"])
def test_an_old_prior_gains_nothing_from_later_defaults(name):
    prior = bm.load(FOLDER / f"{name}.nc")
    parameters = prior.parameters(2, prior.n_features)
    released = {
        "mean",
        "shrinkage",
        "dof",
        "scale",
        "concentration",
        "mean_covariance",
        "scale_dof",
        "shrinkage_shape",
    }
    for field in dataclasses.fields(parameters):
        assert field.name in released or np.array_equal(getattr(parameters, field.name), field.default)


def test_values_that_a_user_added_come_back():
    fit = bm.load(FOLDER / "added" / "values.nc")
    assert_same(fit.extra_, VALUES)


def test_an_added_estimator_is_left_out_with_a_warning():
    with pytest.warns(bm.DataWarning, match="attribute rival_"):
        assert bm.load(FOLDER / "added" / "estimator.nc").note == "kept"


@pytest.mark.parametrize("name", ["LaterMixture", "fractions.Fraction"])
def test_an_unknown_class_is_refused(tmp_path, name):
    path = shutil.copy(FOLDER / "em.nc", tmp_path)
    with h5py.File(path, "r+") as file:
        nodes = json.loads(file.pop("tree")[...].tobytes())
        nodes[-1]["class"] = name
        file["tree"] = np.frombuffer(json.dumps(nodes).encode(), np.uint8)
    with pytest.raises(ValueError, match=f"'{name}', which bayesmix .* does not know"):
        bm.load(path)
