"""Priors whose arguments name their columns, and priors from beliefs."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.data.sample import prepare
from bayesmix.spec.priors import resolve_prior
from tests.reference import two_groups

ROWS, GROUP = two_groups(n_rows=60)
X = pd.DataFrame(np.add(ROWS, [10, 20]), columns=["u", "v"])
MEAN, SCALE = pd.Series({"v": 20.0, "u": 13.0}), pd.DataFrame([[0.5, 2], [3, 0.5]], ["v", "u"], ["u", "v"])
PLAIN = {"mean": [13, 20], "scale": [[3, 0.5], [0.5, 2]]}


def resolved(prior, table=X, **options):
    return resolve_prior(prior, prepare(table, **options)).parameters(2, 2)


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        ({"mean": MEAN, "scale": SCALE}, {}),
        ({"mean": MEAN.to_dict(), "scale": SCALE.to_dict()}, {}),
        ({"mean": MEAN}, {}),
        ({"scale": SCALE[["v", "u"]]}, {}),
        ({"scale": {"v": 2, "u": 3}}, {"scale": [3, 2]}),
        ({"mean": {"v": [1, 2], "u": [3, 4]}}, {"mean": [[3, 1], [4, 2]]}),
        ({"mean": [MEAN, MEAN[::-1] + 1]}, {"mean": [[13, 20], [14, 21]]}),
        ({"scale": [MEAN, MEAN[::-1]]}, {"scale": [13, 20]}),
    ],
)
def test_names_are_matched_and_plain_numbers_keep_the_order_of_the_table(named, plain, tmp_path):
    bm.save(bm.ConjugatePrior(shrinkage=1, dof=4, **PLAIN | named), tmp_path / "prior.nc")
    found, expected = (
        resolved(bm.load(tmp_path / "prior.nc")),
        bm.ConjugatePrior(shrinkage=1, dof=4, **PLAIN | plain),
    )
    np.testing.assert_array_equal(found.mean, expected.parameters(2, 2).mean)
    np.testing.assert_array_equal(found.scale, expected.parameters(2, 2).scale)


@pytest.mark.parametrize(
    "build",
    [
        bm.ConjugatePrior.from_data,
        bm.HierarchicalPrior.from_data,
        bm.IndependentPrior.richardson_green,
        lambda table: bm.ConjugatePrior.from_labelled(
            table, GROUP, prior=bm.ConjugatePrior(MEAN, 1, 4, SCALE)
        ),
        lambda table: bm.HierarchicalPrior(scale_mean=table.var()),
        lambda table: bm.ConjugatePrior.from_data(table).pin(1, MEAN, SCALE, n_components=2),
    ],
)
def test_a_prior_from_a_table_fits_it_in_another_order(build):
    for own, other in zip(resolved(build(X)).traits, resolved(build(X[["v", "u"]])).traits, strict=True):
        assert own is other is None or np.allclose(own, other)


@pytest.mark.parametrize(
    "model",
    [
        bm.EMMixture(2, "VVV"),
        bm.BayesMixture(1, draws=200),
        bm.RecursiveMixture(1, n_particles=40),
        bm.DecisionDirected(2),
        bm.MixtureDiscriminant(1, "VVV", inference="em"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_matches_names(model):
    named, plain = (
        model.set_params(prior=bm.ConjugatePrior(mean, 1, 4, scale), random_state=0).fit(X, GROUP).means_
        for mean, scale in ((MEAN, SCALE), PLAIN.values())
    )
    np.testing.assert_allclose(named, plain)


@pytest.mark.parametrize("name", ["u", "log(u)"])
def test_a_logged_column_goes_by_either_name(name):
    prior = bm.ConjugatePrior({"v": 20, name: 2.5}, 1, 4, 1.0)
    assert resolved(prior, log_columns=["u"]).mean[0].tolist() == [2.5, 20]


def test_a_table_with_no_names_is_read_by_position_or_by_number():
    assert resolved(bm.ConjugatePrior(MEAN, 1, 4, 1.0), ROWS).mean[0].tolist() == [20, 13]
    assert resolved(bm.ConjugatePrior({1: 20, 0: 13}, 1, 4, 1.0), ROWS).mean[0].tolist() == [13, 20]


def test_names_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match="names the columns u, w, but they are u, v"):
        resolved(bm.ConjugatePrior({"u": 1, "w": 2}, 1, 4, 1.0))
    with pytest.raises(ValueError, match="scale names the columns u, but"):
        bm.ConjugatePrior(MEAN, 1, 4, {"u": 1})
    with pytest.raises(ValueError, match="Name both"):
        bm.ConjugatePrior([1, 2], 1, 4, 1.0).pin(0, MEAN, n_components=2)


def test_draws_from_beliefs_have_the_stated_means_and_widths():
    prior = bm.IndependentPrior.from_beliefs(MEAN, {"u": 4, "v": 0.1}, {"u": 0.5, "v": 30})
    draws = prior.sample(1, draws=20_000, random_state=0).sel(component=0)
    for name, spread, width in (("u", 4, 0.5), ("v", 0.1, 30)):
        means = draws["means"].sel(feature=name).values
        ratios = draws["covariances"].sel(feature=name, feature_bis=name).values / width**2
        assert means.mean() == pytest.approx(MEAN[name], abs=4 * spread / np.sqrt(20_000))
        assert means.std() == pytest.approx(spread, rel=4 / np.sqrt(40_000))
        assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / np.sqrt(20_000))
        np.testing.assert_allclose(np.sqrt(np.quantile(ratios, [0.05, 0.95])), [0.6, 1.5], atol=0.05)


@pytest.mark.parametrize(
    ("beliefs", "message"),
    [
        ((MEAN, 0, 1), "give_or_take"),
        ((MEAN, 1, {"u": 1}), "width names"),
        (([1, 2], 1, [1, 2, 3]), "same columns"),
    ],
)
def test_bad_beliefs_are_named(beliefs, message):
    with pytest.raises(ValueError, match=message):
        bm.IndependentPrior.from_beliefs(*beliefs)
