import numpy as np
import pytest
from scipy import stats

from bayesmix import ConjugatePrior
from bayesmix.core.covariance_types import CONJUGATE_TYPES, DIAGONAL, FULL, parse_type
from tests.reference import two_groups

X, GROUP = two_groups(n_rows=12)
PRIOR = ConjugatePrior([1, -1], 0.7, 4.5, [[2, 0.3], [0.3, 1]], 1.5)


def log_prior(prior, kind, draw):
    """The density of a draw of two components, from the definition."""
    each = prior.parameters(2, 2)
    total = stats.dirichlet.logpdf(draw["weights"], each.concentration)
    for k, covariance in enumerate(draw["covariances"]):
        total += stats.multivariate_normal.logpdf(
            draw["means"][k], each.mean[k], covariance / each.shrinkage[k]
        )
        shape, scale = (each.dof[k] - 1) / 2, each.scale[k]
        if k and kind.shared:
            continue
        if kind.form == FULL:
            total += stats.invwishart.logpdf(covariance, each.dof[k], scale)
        elif kind.form == DIAGONAL:
            total += stats.invgamma.logpdf(np.diag(covariance), shape, scale=np.diag(scale) / 2).sum()
        else:
            total += stats.invgamma.logpdf(covariance[0, 0], shape, scale=scale.trace() / 4)
    return total


def test_from_data_is_fraley_and_rafterys():
    prior = ConjugatePrior.from_data(X, 3)
    np.testing.assert_allclose(prior.mean, X.mean(axis=0))
    np.testing.assert_allclose(prior.scale, np.cov(X.T) / 3)
    assert (prior.shrinkage, prior.dof, prior.concentration) == (0.01, 4, 1)
    holed = np.vstack([X, [np.nan, 5]])
    np.testing.assert_allclose(
        np.diag(ConjugatePrior.from_data(holed).scale), np.nanvar(holed, axis=0, ddof=1)
    )


@pytest.mark.parametrize("code", CONJUGATE_TYPES)
def test_from_labelled_is_proportional_to_prior_times_likelihood(code):
    posterior, kind = ConjugatePrior.from_labelled(X, GROUP, code, prior=PRIOR), parse_type(code, 2)
    draws, constants = posterior.sample(covariance_type=code, draws=5, random_state=0), []
    for at in range(5):
        draw = {name: values.to_numpy()[at] for name, values in draws.items()}
        likelihood = np.log(draw["weights"][GROUP]).sum() + sum(
            stats.multivariate_normal.logpdf(X[k == GROUP], draw["means"][k], draw["covariances"][k]).sum()
            for k in (0, 1)
        )
        constants.append(log_prior(PRIOR, kind, draw) + likelihood - log_prior(posterior, kind, draw))
    assert np.ptp(constants) < 1e-8


@pytest.mark.parametrize("code", CONJUGATE_TYPES)
@pytest.mark.parametrize("split", [6, 11])
def test_two_labelled_samples_equal_one_even_if_the_second_lacks_a_class(code, split):
    names = np.array(["ant", "bee"])[GROUP]
    first = ConjugatePrior.from_labelled(X[:split], names[:split], code, prior=PRIOR)
    both = ConjugatePrior.from_labelled(X[split:], names[split:], code, prior=first)
    whole = ConjugatePrior.from_labelled(X, names, code, prior=PRIOR)
    assert both.classes == whole.classes == ("ant", "bee")
    for name in ("mean", "shrinkage", "dof", "scale", "concentration"):
        np.testing.assert_allclose(getattr(both, name), getattr(whole, name))


def test_from_labelled_refuses_what_it_cannot_place():
    with pytest.raises(ValueError, match="row 11"):
        ConjugatePrior.from_labelled(X, [*GROUP[:-1], None])
    with pytest.raises(ValueError, match="classes are 0, 1"):
        ConjugatePrior.from_labelled(X, GROUP + 1, prior=ConjugatePrior.from_labelled(X, GROUP))


def test_pinned_values_survive_drawing_and_updating():
    pinned = PRIOR.pin(0, mean=[5, 6], n_components=2).pin(1, covariance=[2, 3])
    for prior in (pinned, ConjugatePrior.from_labelled(X, GROUP, prior=pinned)):
        draws = prior.sample(draws=20, random_state=0)
        assert (draws.means[:, 0] == [5, 6]).all() and (draws.covariances[:, 1] == np.diag([2, 3])).all()
        assert draws.means[:, 1, 0].std() > 0 and draws.covariances[:, 0, 0, 0].std() > 0
    assert PRIOR.n_components is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"component": 2, "mean": 0}, "from 0 to 1"),
        ({"component": 0}, "its mean"),
        ({"component": 0, "mean": [1, 2, 3]}, "2 features"),
        ({"component": 0, "mean": [1]}, "2 features"),
    ],
)
def test_a_bad_pin_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        PRIOR.pin(**options, n_components=2)
