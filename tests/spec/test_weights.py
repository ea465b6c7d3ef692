import numpy as np
import pytest
from scipy import stats

from bayesmix.spec.priors import count_log_prior


@pytest.mark.parametrize(
    ("n_components", "prior", "masses"),
    [
        ("auto", None, stats.geom(0.5).pmf(np.arange(31))),
        (2, None, [0, 0, 1]),
        ([1, 3], "uniform", [0, 1, 0, 1]),
        ("auto", {1: 2, 2: 6, 5: 0}, [0, 1, 3]),
        (range(1, 4), "poisson", [0, 6, 3, 1]),
        (range(1, 4), "geometric", [0, 4, 2, 1]),
        (range(1, 4), stats.poisson(1), [0, 6, 3, 1]),
    ],
)
def test_each_form_is_normalised_over_the_candidates(n_components, prior, masses):
    np.testing.assert_allclose(
        np.exp(count_log_prior(n_components, prior)), np.divide(masses, np.sum(masses))
    )


@pytest.mark.parametrize("prior", ["flat", stats.norm(), {1: -1, 2: 2}, {9: 1}])
def test_bad_priors_are_refused(prior):
    with pytest.raises(ValueError, match="n_components_prior"):
        count_log_prior([1, 2], prior)
