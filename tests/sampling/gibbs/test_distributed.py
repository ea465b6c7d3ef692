import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster

import bayesmix as bm
from bayesmix.core import arviz_compat
from tests.reference import two_groups

X = two_groups(n_rows=3000)[0] / [2, 1] + [0, 1e6]
X[::7, 1] = np.nan
BLOCKS = da.from_array(X, (1100, 2))


def posterior(fit):
    return arviz_compat.group_of(fit.idata_, "posterior")


def test_sufficient_statistics_give_the_posterior_of_the_rows():
    options = {"covariance_type": "VVV", "draws": 300, "tune": 20, "random_state": 0}
    blocked, whole = bm.BayesMixture(2, **options).fit(BLOCKS), bm.BayesMixture(2, thin=5, **options).fit(X)
    for name in ("weights", "means", "covariances"):
        draws = [posterior(fit)[name].to_numpy() for fit in (blocked, whole)]
        error = np.sqrt(sum(each.var(axis=(0, 1)) / arviz_compat.ess(each, "mean") for each in draws))
        assert (np.abs(draws[0].mean(axis=(0, 1)) - draws[1].mean(axis=(0, 1))) < 4 * error).all()
    assert (blocked.labels_ == whole.labels_).mean() > 0.99
    draws = blocked._posterior.draws
    expected = draws.gaussians.take(slice(295, 305)).log_density_by_draw(X).sum(axis=1)
    np.testing.assert_allclose(draws.log_likelihood.ravel()[295:305], expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # ten draws
def test_two_worker_processes_change_no_draw():
    model = bm.BayesMixture(2, draws=10, tune=0, chains=2, random_state=0)
    on_blocks, on_rows = posterior(model.fit(BLOCKS)), posterior(model.fit(X))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster):
        assert posterior(model.fit(BLOCKS)).equals(on_blocks)
        with joblib.parallel_config("dask"):
            assert posterior(model.set_params(n_jobs=2).fit(X)).equals(on_rows)


def test_an_unknown_count_is_refused():
    with pytest.raises(ValueError, match="one n_components"):
        bm.BayesMixture().fit(BLOCKS)
