import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesmix as bm
from bayesmix.comparison.checks import widened
from bayesmix.findings import advice
from tests.reference import EXACT, two_groups

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
QUICK = {"draws": 250, "tune": 100, "thin": 2, "random_state": 0}


@pytest.fixture(scope="module")
def penguins():
    frame = bm.datasets.load("penguins")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = bm.compare(frame.set_axis(frame.index + 1000), random_state=0)
    return result, [str(each.message) for each in caught if issubclass(each.category, bm.BayesmixWarning)]


def test_the_penguins_as_published(penguins):
    result, warned = penguins
    assert result.bayes.columns_ == result.em.columns_ == list(bm.datasets.load("penguins").columns[2:6])
    assert result.n_clusters == 3 and result.bayes.converged_
    assert result.labels.index.tolist() == list(range(1000, 1344))
    assert warned == list(result.notes) and len(set(warned)) == len(warned) == 2
    assert all(words in str(result) for words in ("higher is better", "year", "R-hat", "Time:", "MC error"))


def test_the_table_holds_both_answers(penguins):
    result = penguins[0]
    table = result.table
    np.testing.assert_allclose(table[["bic_probability", "posterior_probability"]].sum(), 1)
    assert table["bic"].idxmax() == result.em.n_components_ and table["bic"].max() == pytest.approx(
        result.em.bic_
    )
    odds = table["bic_probability"][4] / table["bic_probability"][3]
    assert 2 * np.log(odds) == pytest.approx(table["bic"][4] - table["bic"][3])
    assert table["mc_error"][3] == pytest.approx(result.bayes.n_clusters_table_["mc_error"][3])


def test_json_says_the_same(penguins):
    result = penguins[0]
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (found["n_rows"], found["bayes"]["n_clusters"]) == (344, 3)
    assert (
        found["bic"]["value"] == result.em.bic_
        and found["bic"]["covariance_type"] == result.em.covariance_type_
    )
    assert found["bayes"]["n_clusters_posterior"]["3"] == result.table["posterior_probability"][3]


def test_model_probabilities_match_the_exact_sums():
    case = EXACT[1]
    options = {
        "prior": bm.ConjugatePrior(**case["prior"]),
        "n_components_prior": "uniform",
        "random_state": 0,
    }
    codes = ["EII", "VVI", "VVV"]
    result = bm.compare(case["X"], range(1, 5), codes, evidence=True, **options)
    log_evidence = np.array([case["answers"][code]["log_evidence"] for code in codes])
    sampled = result.models["posterior_probability"].unstack().loc[codes]
    np.testing.assert_allclose(sampled, special.softmax(log_evidence), atol=0.01)
    found = result.table["log_evidence"].dropna()
    expected = log_evidence[codes.index(result.bayes.covariance_type_)][found.index - 1]
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert "type, K" in str(result)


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
        ([0, 0.01, 0.99, 0], 2, True, "skewed"),
        ([0, 0.99, 0.01, 0], 3, True, "Plot BIC's 3 clusters, and report 2"),
        ([0, 0.7, 0.3, 0], 3, True, "take BIC's 3"),
        ([0, 0.95, 0.05, 0], 3, False, "do not quote"),
    ],
)
def test_the_advice_follows_the_two_answers(probabilities, by_bic, converged, words):
    table = pd.DataFrame({"posterior_probability": probabilities}, range(1, 5))
    by_bayes = table["posterior_probability"].idxmax()
    assert words in advice.advice(table, by_bic, by_bayes, np.full(by_bayes, 1 / by_bayes), converged)
