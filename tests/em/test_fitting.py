import numpy as np
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.core.covariance_types import ALL_TYPES, CovarianceType
from bayesmix.em.batch import type_index
from bayesmix.em.cases import Cases
from bayesmix.em.fitting import fit_cases, fit_from_starts
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options
from tests.reference import LABELLED, MCLUST, load, two_groups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ITERATIVE = {"VEI", "VEE", "EVE", "VVE", "VEV"}
EEE, VVV = CovarianceType("EEE"), CovarianceType("VVV")


def from_labels(name, code, **options):
    X, labels = load(name)
    return bm.EMMixture(covariance_type=code, tol=1e-12, max_iter=10_000, **options).fit(X, start=labels)


@pytest.mark.parametrize("name", LABELLED)
def test_from_the_labels_it_reaches_mclust_s_maxima(name):
    theirs = MCLUST[name]["log_likelihood_from_labels"]
    for code in ALL_TYPES:
        gain = from_labels(name, code).log_likelihood_ - theirs[code]
        assert gain > -0.01 and (code in ITERATIVE or gain < 0.01), code
    assert from_labels(name, "VVV", prior="auto").log_likelihood_ == pytest.approx(
        theirs["VVV_map"], abs=0.01
    )


@pytest.mark.parametrize("name", MCLUST)
def test_one_component_has_mclust_s_bic_under_every_type(name):
    table = bm.EMMixture(1).fit(load(name)[0]).bic_table_
    np.testing.assert_allclose(
        table.loc[1], [MCLUST[name]["bic_table"][code][0] for code in table], atol=1e-3
    )


def test_the_breast_cancer_example_of_fraley_and_raftery():
    fit = from_labels("wdbc3", "VVV")
    wrong = (fit.labels_ != np.unique(load("wdbc3")[1], return_inverse=True)[1]).sum()
    assert fit.log_likelihood_ == pytest.approx(-4445.96, abs=0.005) and min(wrong, 569 - wrong) == 29


@pytest.fixture(scope="module")
def iris():
    X, labels = load("iris")
    return X.to_numpy(), np.repeat(labels[:, None] == np.unique(labels), 2, axis=1)


def fit_pairs(X, allowed, covariance_type, codes, prior=None, start=None, tol=1e-8):
    """Six components, of which each pair has the type in `codes`, if there are any."""
    pairs = tuple(
        (type_index(CovarianceType(code)), slice(2 * at, 2 * at + 2)) for at, code in enumerate(codes)
    )
    objective = Objective.under(prior, 6, 4, masked=True, class_types=pairs)
    results = fit_cases(
        Cases(X, np.ones(len(X)), allowed, start), {6: objective}, [covariance_type], Options(tol)
    )
    return results.estimates[6, covariance_type.code]


def test_classes_that_share_nothing_are_fitted_as_if_apart(iris):
    X, allowed = iris
    halves = X[:, 1] > np.repeat([3.4, 2.7, 2.9], 50)
    start = allowed & (halves[:, None] == [False, True] * 3)
    codes = ["EEE", "VVE", "VII"]
    joint = fit_pairs(X, allowed, VVV, codes, start=start, tol=1e-12)
    apart = [
        bm.EMMixture(2, code, tol=1e-12, rounding=None).fit(X[rows], start=halves[rows])
        for code, rows in zip(codes, allowed.T[::2], strict=True)
    ]
    assert joint.log_likelihood == pytest.approx(sum(fit.log_likelihood_ for fit in apart) - 150 * np.log(3))
    assert joint.n_parameters == sum(fit.n_parameters_ for fit in apart) + 2


@pytest.mark.parametrize("codes", [(), ["EEE"] * 3])
@pytest.mark.parametrize("with_prior", [False, True])
def test_each_row_counts_only_its_allowed_components(iris, codes, with_prior):
    X, allowed = iris
    allowed = allowed | (np.arange(150) % 3 == 0)[:, None]
    prior = bm.ConjugatePrior.from_data(X, 6) if with_prior else None
    fit = fit_pairs(X, allowed, EEE, codes, prior)
    covariances = fit.mixtures.scales[0]
    densities = np.array(
        [
            stats.multivariate_normal.pdf(X, *pair)
            for pair in zip(fit.mixtures.means[0], covariances, strict=True)
        ]
    )
    assert fit.log_likelihood == pytest.approx(
        np.log(fit.mixtures.weights[0] @ (densities * allowed.T)).sum()
    )
    np.testing.assert_allclose(covariances[2], covariances[3])
    assert np.allclose(covariances[1], covariances[2]) == (not codes)


@pytest.mark.parametrize("code", ["VII", "EEI", "VVV"])
@pytest.mark.parametrize(
    "X",
    [
        np.ones((1, 2)),
        np.ones((9, 2)),
        np.eye(5),
        np.array([[1, np.nan], [2, np.nan]]),
        np.eye(2).repeat(9, axis=0),
    ],
)
def test_under_a_prior_any_rows_give_a_fit(X, code):
    d = X.shape[1]
    objective = Objective.under(bm.ConjugatePrior(np.zeros(d), 0.01, d + 2, np.eye(d), 2.0), 3, d)
    results = fit_cases(
        Cases(X, np.ones(len(X))), {3: objective}, [CovarianceType(code)], Options(1e-4, 30, thorough=False)
    )
    fit = results.estimates[3, code]
    assert (fit.mixtures.weights > 0).all() and np.isfinite(fit.mixtures.log_density(X)).all()


def test_of_rival_starts_the_leader_is_run_to_the_end():
    X, group = two_groups()
    starts = [np.eye(2)[group], np.ones((200, 1))]
    candidates = [(Cases(X, np.ones(200), start=start), Objective(), [EEE, VVV]) for start in starts]
    two, one = (results.estimates for results in fit_from_starts(candidates, Options()))
    assert two[2, "EEE"].polished and not one[1, "EEE"].polished
    assert two[2, "EEE"].bic == pytest.approx(bm.EMMixture(2, "EEE").fit(X, start=group).bic_)
