import numpy as np
import pymc as pm
import pytest

import bayesmix as bm
from bayesmix.core import arviz_compat
from tests.models import oracle
from tests.models.oracle import conjugate, hierarchical, independent
from tests.reference import load

X = oracle.rows()
Y = ["b", "a", None, "c", "a", "b", None, "a", "b"]


def log_rows(at, class_of):
    allowed = np.array([[label in (None, "abc"[code]) for code in class_of] for label in Y])
    return oracle.log_rows(X, allowed * at["class_proportions"][class_of] * at["weights"], at).sum()


@pytest.mark.parametrize(
    ("code", "sharing", "owners"),
    [("VVV", "all", None), ("EEE", "all", [0] * 5), ("EEI", "class", [0, 0, 1, 2, 2])],
)
def test_log_density_under_one_hierarchical_prior(code, sharing, owners):
    model = bm.models.discriminant(
        X, Y, {"a": 2, "b": 1, "c": 2}, code, prior=hierarchical(2), sharing=sharing
    )
    at, logp = oracle.evaluate(model)
    expected = oracle.log_prior(hierarchical(2).parameters(5, 2), code, at, owners)
    expected += oracle.log_dirichlet(at["class_proportions"], np.ones(3))
    expected += sum(oracle.log_dirichlet(at["weights"][pair], [2.5, 2.5]) for pair in ([0, 1], [3, 4]))
    assert model.coords["component"] == ("a:0", "a:1", "b:0", "c:0", "c:1")
    assert np.bincount([0, 0, 1, 2, 2], at["weights"]) == pytest.approx(1)
    assert logp == pytest.approx(expected + log_rows(at, [0, 0, 1, 2, 2]))


@pytest.mark.parametrize("second", [bm.ConjugatePrior([5, 5], 2, 7, 3), independent(2)])
def test_log_density_with_a_prior_for_each_class(second):
    priors, shares = {"c": conjugate(2), "b": second, "a": conjugate(2)}, {"c": 0.2, "a": 0.5, "b": 0.3}
    at, logp = oracle.evaluate(bm.models.discriminant(X, Y, prior=priors, class_prior=shares))
    expected = sum(
        oracle.log_prior(
            priors[label].parameters(1, 2), "VVV", {name: at[name][[k]] for name in ("means", "covariances")}
        )
        for k, label in enumerate("abc")
    )
    assert at["class_proportions"] == pytest.approx([0.5, 0.3, 0.2])
    assert logp == pytest.approx(expected + log_rows(at, [0, 1, 2]))


def test_classes_left_out_of_a_mapping_share_the_default():
    model = bm.models.discriminant(X, Y, 1, "VII", prior={"b": conjugate(2).pin(0, [7, 8], n_components=1)})
    at = oracle.evaluate(model)[0]
    assert model.coords["group_1_component"] == ("a", "c")
    np.testing.assert_allclose(at["means"], np.insert(at["group_1_means"], 1, [7, 8], axis=0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_prior": [1.2, -0.1, -0.1]}, "class_prior"),
        ({"class_prior": [0.5, 0.5]}, "class_prior"),
        ({"sharing": "some"}, "sharing"),
        ({"prior": {"d": conjugate(2)}}, "entry for 'd'"),
        ({"prior": {"a": conjugate(2)}, "covariance_type": "EEE"}, "must share its prior"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        bm.models.discriminant(X, Y, **arguments)


@pytest.mark.slow
@pytest.mark.exact
def test_nuts_finds_the_closed_form_posterior():
    flowers, species = load("iris")
    prior = bm.ConjugatePrior.from_data(flowers, 3)
    exact = bm.ConjugatePrior.from_labelled(flowers, species, prior=prior)
    model = bm.models.discriminant(flowers, species, prior=prior, rounding=None)
    idata = pm.sample(500, tune=400, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    posterior = arviz_compat.group_of(idata, "posterior")
    oracle.assert_centred(posterior["means"].values, exact.mean)
    oracle.assert_centred(posterior["covariances"].values, exact.scale / (exact.dof - 5)[:, None, None])


@pytest.mark.slow
def test_nuts_agrees_with_the_compiled_sampler_on_few_labels():
    flowers, species = load("iris")
    flowers, species = flowers.iloc[:, 2:], np.where(np.arange(150) % 5 == 0, species, None)
    fit = bm.MixtureDiscriminant(1, "EEE", draws=1000, rounding=None, random_state=0).fit(flowers, species)
    model = bm.models.discriminant(flowers, species, 1, "EEE", prior=fit.prior_, rounding=None)
    idata = pm.sample(700, tune=400, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    ours, theirs = arviz_compat.group_of(idata, "posterior"), arviz_compat.group_of(fit.idata_, "posterior")
    for name in ("class_proportions", "means", "covariances"):
        oracle.assert_agree(ours[name].values, theirs[name].values)
