"""A saved fit as xarray and ArviZ see it."""

import json

import numpy as np
import pytest
import xarray as xr

import bayesmix as bm
from bayesmix.core.arviz_compat import group_of
from tests.storage.make_version_1 import FOLDER, ROWS


def saved(name, folder):
    fit = bm.load(FOLDER / f"{name}.nc")
    bm.save(fit, folder / "fit.nc")
    return fit, folder / "fit.nc"


@pytest.mark.parametrize(
    "name",
    [
        "em_with_noise",
        "comparison",
        "discriminant_by_class",
        "discriminant_at_mode",
        "recursive",
        "decision_directed",
    ],
)
def test_xarray_reads_named_groups_and_dims(name, tmp_path):
    fit, path = saved(name, tmp_path)
    fit = getattr(fit, "bayes", fit)
    with xr.open_datatree(path) as tree:
        assert json.loads(tree.attrs["arguments"]).keys() == fit.get_params(deep=False).keys()
        assert json.loads(tree["schema"].attrs["columns"]) == fit.columns_
        for node in tree.subtree:
            names = [node.name or "", *node.variables, *node.dims, *node.attrs]
            assert not [name for name in names if name.startswith(("_", "phony")) or "_dim_" in name]
        if hasattr(fit, "idata_"):
            for group in ("posterior", "sample_stats", "observed_data"):
                xr.testing.assert_equal(tree[group].to_dataset(), group_of(fit.idata_, group))
        else:
            np.testing.assert_array_equal(tree["estimate/means"].sel(feature="width"), fit.means_[:, 1])


def test_the_prior_has_its_numbers(tmp_path):
    fit, path = saved("bayes_pinned", tmp_path)
    prior = xr.load_dataset(path, group="fitted_prior")
    assert prior["scale"].dims == ("component", "feature", "feature_bis")
    np.testing.assert_array_equal(prior["scale"], fit.prior_.scale)
    np.testing.assert_array_equal(prior["dof"], fit.prior_.dof)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*not defined in the InferenceData scheme")
def test_arviz_reads_the_posterior(tmp_path):
    import arviz as az

    fit, path = saved("comparison", tmp_path)
    idata = az.from_netcdf(str(path))
    assert az.summary(idata, var_names=["means"]).equals(az.summary(fit.bayes.idata_, var_names=["means"]))
    np.testing.assert_array_equal(idata.observed_data["X"], ROWS)
