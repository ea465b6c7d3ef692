import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesmix as bm
from bayesmix.analysis.comparison import advice
from bayesmix.analysis.comparison.checks import widened
from tests.reference import EXACT, two_groups

QUICK = {"random_state": 0}


@pytest.fixture(scope="module")
def penguins():
    frame = bm.datasets.load("penguins")
    return bm.compare(frame.set_axis(frame.index + 1000), random_state=0)


def test_the_penguins_as_published(penguins):
    result = penguins
    assert result.bayes.columns_ == result.em.columns_ == list(bm.datasets.load("penguins").columns[2:6])
    assert result.n_clusters == 3 and result.bayes.converged_
    assert result.labels.index.tolist() == list(range(1000, 1344))
    assert len(set(result.notes)) == len(result.notes) == 2 and all(note.routine for note in result.notes)
    assert all(words in result.summary() for words in ("higher is better", "R-hat", "Time:", "MC error"))


def fits_a_screen(result):
    lines = str(result).splitlines()
    return len(lines) <= 25 and max(map(len, lines)) <= 100


def test_the_printed_result_has_the_answer_the_groups_and_what_was_left_out(penguins):
    text = str(penguins)
    assert fits_a_screen(penguins) and "warning" not in text
    assert (
        text.index("3 groups")
        < text.index("mean bill_length_mm")
        < text.index("year")
        < text.index("Report 3")
    )


def test_many_groups_and_columns_with_long_names_fit_a_screen():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(13, 40)) * 6, 30, axis=0) + rng.normal(size=(390, 40))
    table = pd.DataFrame(X).add_prefix("a very long name for a measurement, of the kind that surveys have ")
    result = bm.compare(table.assign(**{f"remark {at}": "text" for at in range(30)}), random_state=0)
    assert result.groups.n_groups == 13 and "4 more" in str(result) and fits_a_screen(result)


def test_the_table_holds_both_answers(penguins):
    result = penguins
    table = result.table
    np.testing.assert_allclose(table[["bic_probability", "posterior_probability"]].sum(), 1)
    assert table["bic"].idxmax() == result.em.n_components_ and table["bic"].max() == pytest.approx(
        result.em.bic_
    )
    odds = table["bic_probability"][4] / table["bic_probability"][3]
    assert 2 * np.log(odds) == pytest.approx(table["bic"][4] - table["bic"][3])
    assert table["mc_error"][3] == pytest.approx(result.bayes.n_clusters_table_["mc_error"][3])


def test_json_says_the_same(penguins):
    result = penguins
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (found["n_rows"], found["bayes"]["n_clusters"]) == (344, 3)
    assert (
        found["bic"]["value"] == result.em.bic_
        and found["bic"]["covariance_type"] == result.em.covariance_type_
    )
    assert found["bayes"]["n_clusters_posterior"]["3"] == result.table["posterior_probability"][3]


@pytest.mark.slow
@pytest.mark.exact
def test_model_probabilities_match_the_exact_sums():
    case = EXACT[1]
    options = {
        "prior": bm.ConjugatePrior(**case["prior"]),
        "n_components_prior": "uniform",
        "random_state": 0,
    }
    codes = ["EII", "VVI", "VVV"]
    with pytest.warns(bm.DataWarning, match="largest number of components"):
        result = bm.compare(case["X"], range(1, 5), codes, evidence=True, draws=8000, thin=8, **options)
    assert result.models["mc_error"].max() < 0.01 / 3
    log_evidence = np.array([case["answers"][code]["log_evidence"] for code in codes])
    sampled = result.models["posterior_probability"].unstack().loc[codes]
    np.testing.assert_allclose(sampled, special.softmax(log_evidence), atol=0.01)
    found = result.table["log_evidence"].dropna()
    expected = log_evidence[codes.index(result.bayes.covariance_type_)][found.index - 1]
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert "type, K" in result.summary()


def test_loo_and_prior_sensitivity_on_request():
    result = bm.compare(two_groups()[0], loo=True, sensitivity=True, **QUICK)
    table = result.table
    assert (
        table["elpd_loo"].dropna().index.tolist() == [1, 2, 3]
        and table["elpd_loo"][2] > table["elpd_loo"][1] + 50
    )
    np.testing.assert_allclose(table[["wider_prior", "narrower_prior"]].sum(), 1)
    assert table["wider_prior"][2] > table["narrower_prior"][2]
    assert "same count" in result.advice and "checks" in result.seconds


@pytest.mark.parametrize(
    "prior",
    [
        bm.ConjugatePrior(0, 0.1, 9, 1),
        bm.IndependentPrior(0, 4, 9, 1),
        bm.HierarchicalPrior(mean=0, scale_mean=1),
    ],
)
def test_a_wider_prior_spreads_the_means(prior):
    before, after = (each.sample(1, draws=20, random_state=0)["means"] for each in (prior, widened(prior, 9)))
    np.testing.assert_allclose(after, 3 * before)


def test_one_gaussian_in_one_flat_array():
    result = bm.compare(np.random.default_rng(0).normal(size=200), iter(range(1, 6)), **QUICK)
    assert result.answer.startswith("BIC and full Bayes both find 1 group,")


@pytest.mark.parametrize(
    ("probabilities", "by_bic", "converged", "words"),
    [
        ([0, 0.95, 0.05, 0], 2, True, "Report 2 groups"),
        ([0, 0.6, 0.35, 0.05], 2, True, "allow 2 or 3"),
        ([0, 0.3, 0.4, 0.3], 2, True, "allow 2 to 4"),
        ([0, 0.99, 0.01, 0], 3, True, "plot the fit first, since BIC's differs"),
        ([0, 0.95, 0.05, 0], 3, False, "do not quote"),
    ],
)
def test_the_advice_follows_the_two_answers(probabilities, by_bic, converged, words):
    assert words in advice.on_the_count(pd.Series(probabilities, range(1, 5)), by_bic, converged)


def test_the_groups_lead_and_the_types_are_explained(penguins):
    result = penguins
    text, found = result.summary(), result.to_dict()["groups"]
    assert result.groups.n_groups == found["n_groups"] == 3
    assert found["posterior"]["3"] == result.groups.posterior[3] > 0.9
    assert text.index("3 groups") < text.index("Columns used") < text.index("best type")
    assert "VEE: ellipsoidal, varying volume, equal shape, equal orientation" in text


def test_one_skewed_group_takes_several_gaussians():
    result = bm.compare(np.random.default_rng(0).gamma(2, size=800) - 1, "auto", "VVV", **QUICK)
    assert result.groups.n_groups == 1 < result.n_clusters
    assert f"the posterior most often {result.n_clusters}" in " ".join(str(result).split())


def test_chains_too_short_to_judge_give_their_pooled_posterior_and_no_probability():
    with pytest.warns(bm.ConvergenceWarning) as caught:
        result = bm.compare(two_groups()[0], "auto", "VVV", draws=4, tune=0, random_state=0)
    assert [str(each.message) for each in caught] == list(result.notes) and len(caught) == 1
    assert not result.groups.converged and result.groups.posterior.equals(result.bayes.groups().posterior)
    assert "probability" not in result.answer and "do not quote" in result.advice and fits_a_screen(result)


@pytest.mark.parametrize("count", [1, 3])
def test_a_known_count_is_given_even_past_the_posteriors_clusters(count):
    result = bm.compare(two_groups()[0], range(1, 4), "VVV", n_groups=count, **QUICK)
    assert result.n_clusters == 2 and result.groups.n_groups == count and "as asked" in result.answer
    with pytest.raises(ValueError, match="n_groups=4"):
        bm.compare(two_groups()[0], range(1, 4), n_groups=4)
