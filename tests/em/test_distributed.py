import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import bayesmix as bm
from bayesmix.data.blocks import RowBlocks, subsample_positions
from tests.reference import two_groups


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def assert_same_fit(fit, other):
    assert (fit.n_components_, fit.covariance_type_) == (other.n_components_, other.covariance_type_)
    for name in ("weights_", "means_", "covariances_", "log_likelihood_", "bic_", "icl_"):
        np.testing.assert_allclose(getattr(fit, name), getattr(other, name), rtol=1e-8, atol=1e-8)
    np.testing.assert_array_equal(fit.labels_, other.labels_)


def fit_both(X, model, **options):
    local = bm.EMMixture(random_state=0, **model).fit(X, **options)
    remote = bm.EMMixture(random_state=0, **model).fit(da.from_array(X, (len(X) // 3, -1)), **options)
    return local, remote


def test_every_option_of_fit_works_on_blocks():
    X, group = two_groups(n_rows=300)
    X[::7, 1] = np.nan
    labels = np.where(np.arange(300) % 9 == 0, group, None)
    weights = np.arange(300) % 4 * (np.arange(300) >= 100)
    model = {"covariance_type": "VVV", "prior": "auto", "noise": True, "tol": 1e-13}
    assert_same_fit(*fit_both(X, {**model, "n_components": 2}, labels=labels, sample_weight=weights))
    assert_same_fit(*fit_both(two_groups(n_rows=300)[0], model, start=group))


def test_a_search_on_blocks_gives_the_same_table():
    local, remote = fit_both(two_groups()[0], {"n_components": [1, 2, 3], "covariance_type": ["EII", "VVV"]})
    pd.testing.assert_frame_equal(local.bic_table_, remote.bic_table_, rtol=1e-8)
    with pytest.raises(ValueError, match="keeps no rows"):
        remote.select(1)


def test_labels_outside_the_subsample_still_name_the_components():
    X, group = two_groups(n_rows=110_000)
    unseen = np.setdiff1d(np.arange(len(X)), subsample_positions(len(X)))[:8]
    labels = np.full(len(X), np.nan)
    labels[unseen] = 1 - group[unseen]
    fit = bm.EMMixture(2, "EII", random_state=0).fit(da.from_array(X, (60_000, 2)), labels=labels)
    np.testing.assert_allclose(fit.means_[:, 0], [6, 0], atol=0.05)


def test_a_cluster_gives_the_in_memory_fit(client):
    X = two_groups(n_rows=120_000)[0]
    X[:, 0] -= 3 * (np.arange(len(X)) % 2)
    assert_same_fit(*fit_both(X, {"n_components": 2, "covariance_type": "VVV", "tol": 1e-5}))


def test_candidates_run_on_a_cluster_through_joblib(client):
    X = two_groups()[0]
    model = {"n_components": [1, 2, 3], "covariance_type": ["EEE", "VVV"], "random_state": 0}
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    with joblib.parallel_config(backend="dask"):
        remote = bm.EMMixture(n_jobs=2, **model).fit(X)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
    pd.testing.assert_frame_equal(
        remote.bic_table_, bm.EMMixture(**model).fit(X).bic_table_, check_exact=True
    )


def test_a_fit_survives_the_loss_of_a_worker(client, monkeypatch):
    X = two_groups(n_rows=6000)[0]
    array = da.from_array(X, (1000, 2)).persist()
    passes, whole_sum = [], RowBlocks.sum

    def lose_a_worker_on_the_third_pass(self, *arguments):
        passes.append(set(client.nthreads()))
        if len(passes) == 3:
            held = client.has_what()
            client.restart_workers([max(held, key=lambda worker: len(held[worker]))])
        return whole_sum(self, *arguments)

    monkeypatch.setattr(RowBlocks, "sum", lose_a_worker_on_the_third_pass)
    remote = bm.EMMixture(2, "VVV", random_state=0).fit(array)
    assert passes[0] - passes[-1]
    assert_same_fit(remote, bm.EMMixture(2, "VVV", random_state=0).fit(X))
