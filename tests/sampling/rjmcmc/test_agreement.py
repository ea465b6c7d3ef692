"""The two samplers share no move, so where both apply each checks the other."""

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core.arviz_compat import ess
from tests.reference import load

PRIORS = {
    "hierarchical": lambda X: None,
    "conjugate": lambda X: bm.ConjugatePrior.from_data(X, 3),
    "independent": bm.IndependentPrior.richardson_green,
}
QUICK = [("hierarchical", "V")]
CASES = [
    pytest.param(prior, kind, marks=[] if (prior, kind) in QUICK else pytest.mark.slow)
    for prior in PRIORS
    for kind in "VE"
]


def shares_and_variances(fit, count):
    """The share of draws at each count from 1 to 6, and its Monte Carlo variance."""
    hits = fit.idata_.posterior[count].to_numpy()[..., None] == np.arange(1, 7)
    shares = hits.mean(axis=(0, 1))
    return shares, np.nan_to_num(shares * (1 - shares) / ess(hits, "mean"))


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # the tolerances follow the ESS
@pytest.mark.parametrize(("prior", "kind"), CASES)
def test_the_reversible_jump_agrees_with_the_default_sampler(prior, kind):
    X = load("acidity")[0]
    jumps, gibbs = (
        bm.BayesMixture(covariance_type=kind, prior=PRIORS[prior](X), sampler=sampler, random_state=0).fit(X)
        for sampler in ("rjmcmc", "gibbs")
    )
    for count in ("n_components", "n_clusters"):
        (ours, our_variance), (theirs, their_variance) = (
            shares_and_variances(f, count) for f in (jumps, gibbs)
        )
        assert (np.abs(ours - theirs) <= 4 * np.sqrt(our_variance + their_variance)).all()
    points = np.quantile(X, [0.05, 0.25, 0.5, 0.75, 0.95])[:, None]
    by_draw = [np.exp(fit._gaussians().log_density_by_draw(points)) for fit in (jumps, gibbs)]
    error = np.sqrt(sum(each.var(axis=0) / ess(each[None], "mean") for each in by_draw))
    assert (np.abs(jumps.density(points).density - gibbs.density(points).density) <= 4 * error).all()
