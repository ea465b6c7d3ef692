import joblib
import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core import arviz_compat
from bayesmix.core.run import Run
from bayesmix.data.sample import prepare
from bayesmix.models.symbolic.nuts import sample_nuts
from bayesmix.spec.resolver import specify
from tests.models import oracle
from tests.reference import EXACT, load

X = np.concatenate([np.linspace(-1, 1, 12), np.linspace(9, 11, 6)])[:, None]


def run(spec, **options):
    defaults = {"draws": 5, "tune": 3, "chains": 2, "seed": 0, "n_jobs": 1, "progress": False}
    return sample_nuts(spec, Run(**defaults | options))


def test_draws_respect_labels_and_do_not_depend_on_n_jobs():
    labels = [1] + [None] * 16 + [0]
    spec = specify(prepare(X), 2, "VVV", labels=labels)
    draws = run(spec)
    assert np.median(draws.counts, axis=(0, 1)).tolist() == [6, 12]
    assert draws.hyperparameters["scale"].shape == (2, 5, 1, 1)
    assert draws.sample_stats["diverging"].shape == draws.hyperparameters["shrinkage"].shape == (2, 5)
    assert not np.array_equal(*draws.means)
    at = {"means": draws.means[1, 3], "covariances": draws.covariances[1, 3]}
    allowed = np.vstack([[0, 1], np.ones((16, 2)), [1, 0]])
    assert draws.log_likelihood[1, 3] == pytest.approx(
        oracle.log_rows(X, allowed * draws.weights[1, 3], at).sum()
    )
    with joblib.parallel_config("threading"):
        again = run(spec, n_jobs=2)
    np.testing.assert_array_equal(again.means, draws.means)
    np.testing.assert_array_equal(again.counts, draws.counts)


def test_a_model_with_nothing_unknown_returns_what_is_known():
    prior = bm.ConjugatePrior([[0], [10]], np.inf, np.inf, 1)
    draws = run(specify(prepare(X), 2, "VVV", prior, weights=[0.5, 0.5]))
    assert (draws.means == [[0], [10]]).all() and (draws.counts == [12, 6]).all()


def test_what_nuts_cannot_take_is_refused():
    with pytest.raises(ValueError, match="one number"):
        run(specify(prepare(X), [1, 2], "VVV"))
    gappy = oracle.rows()
    gappy[3, 1] = np.nan
    with pytest.raises(ValueError, match="missing cells"):
        run(specify(prepare(gappy), 2, "VVV"))


@pytest.mark.slow
@pytest.mark.exact
def test_the_predictive_density_is_exact():
    case = EXACT[1]
    spec = specify(prepare(case["X"], given_prior=True), 2, "VVV", bm.ConjugatePrior(**case["prior"]))
    draws = run(spec, draws=1500, tune=500)
    densities = np.exp(draws.gaussians.log_density_by_draw(np.array([case["new_row"]]))).reshape(2, -1)
    oracle.assert_centred(densities, np.exp(case["answers"]["VVV"]["log_predictive"][1]))


@pytest.mark.slow
def test_nuts_agrees_with_the_compiled_sampler_on_faithful():
    geyser = load("faithful")[0]
    nuts = bm.BayesMixture(2, "VVV", sampler="nuts", draws=700, tune=400, chains=2, random_state=0).fit(
        geyser
    )
    gibbs = bm.BayesMixture(2, "VVV", sampler="gibbs", random_state=0).fit(geyser)
    ours, theirs = (arviz_compat.group_of(fit.idata_, "posterior") for fit in (nuts, gibbs))
    for name in ("weights", "means", "covariances", "scale", "shrinkage"):
        oracle.assert_agree(ours[name].values, theirs[name].values)
