"""What cross-validation decides for a fit with the default `covariance_type`."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesmix as bm
from bayesmix.estimators.classifier.choice import stratified_folds
from tests.reference import two_groups

both = pytest.mark.parametrize("inference", ["bayes", "em"])


def fit(X, y, *arguments, **options):
    return bm.MixtureDiscriminant(*arguments, random_state=0, **options).fit(X, y)


def test_folds_are_stratified_even_with_a_rare_class():
    codes = np.repeat([0, 1, 2], [50, 10, 2])
    counts = pd.crosstab(codes, stratified_folds(codes, 5, 2**40)).to_numpy()
    assert (np.ptp(counts, axis=1) <= 1).all()
    assert len(set(stratified_folds(codes, 62, 0))) == 62


def test_mixtures_are_kept_where_they_are_needed():
    rng = np.random.default_rng(0)
    corners, X = rng.integers(2, size=(200, 2)), rng.standard_normal((200, 4))
    X[:, :2] += 6 * corners
    model = fit(X, corners.sum(axis=1) % 2)
    assert model.n_components_.tolist() == [2, 2] and model.model_table_["mixture"][0]


def repeated_evidence(seed, n_rows):
    """Columns that are curved functions of one noisy reading, so that Gaussians count it many times over."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 2
    reading = rng.standard_normal(n_rows) + 1.5 * y
    X = np.tanh(2 * (reading[:, None] - np.linspace(-1.5, 3, 6))) + 0.02 * rng.standard_normal((n_rows, 6))
    return X, y, special.expit(1.5 * (reading - 0.75))


@both
def test_calibration_comes_near_the_least_loss_where_classes_are_not_gaussian(inference):
    (X, y, _), (new, truth, ideal) = repeated_evidence(0, 300), repeated_evidence(1, 2000)
    least = -np.log(np.where(truth, ideal, 1 - ideal)).mean()
    raw, calibrated = (fit(X, y, 1, "VVV", inference=inference, calibrate=each) for each in ("auto", True))
    assert raw.powers_ is None and calibrated.powers_["row"] < 0.5
    assert calibrated.evaluate(new, truth).log_loss < least + 0.05 < raw.evaluate(new, truth).log_loss - 0.1


def test_calibration_leaves_a_true_model_nearly_alone():
    rng, y = np.random.default_rng(0), np.arange(1000) % 2
    X = rng.standard_normal((1000, 2)) + y[:, None]
    model = fit(X, y, 1, "EEE", calibrate=True)
    probabilities = model.predict_proba(X)
    # The log odds have a standard error of about 0.1.
    assert np.abs(probabilities[:, 1] - special.expit(X.sum(axis=1) - 1)).mean() < 0.03
    lower, upper = model.predict_interval(X[:20])
    assert ((lower < probabilities[:20]) & (probabilities[:20] < upper)).all()


def few(y, n_labelled):
    return np.where(np.arange(len(y)) < n_labelled, y, np.nan)


def test_unlabelled_rows_that_mislead_are_not_used():
    """The rows fall into two clumps, and the classes cut across them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 2)) + [0, 12] * rng.integers(2, size=(600, 1))
    y = (X[:, 0] > 0) * 1.0
    alone, tuned = fit(X[:30], y[:30], 1), fit(X, few(y, 30), 1)
    forced = fit(X, few(y, 30), 1, inference="em", max_unlabelled=None)
    losses = [each.evaluate(X[30:], y[30:]).log_loss for each in (alone, tuned, forced)]
    assert forced.n_unlabelled_ == 570 > tuned.n_unlabelled_ and losses[1] < losses[0] + 0.1 < losses[2]


def test_with_no_unlabelled_row_the_fit_is_that_of_the_labelled_ones():
    X, y = two_groups(n_rows=80)
    alone, limited = fit(X[:20], y[:20]), fit(X, few(y, 20), max_unlabelled=0)
    np.testing.assert_array_equal(limited.predict_proba(X), alone.predict_proba(X))
    np.testing.assert_array_equal(limited.labels_[20:], alone.predict(X[20:]))
    assert "learned from 0 of 60 unlabelled rows" in limited.summary()


def test_unlabelled_rows_that_help_are_used():
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    X = rng.standard_normal((300, 12)) + 1.3 * y[:, None]
    alone, semi = fit(X[:8], y[:8]), fit(X, few(y, 8))
    assert (
        semi.n_unlabelled_ > 0
        and semi.evaluate(X[8:], y[8:]).log_loss < alone.evaluate(X[8:], y[8:]).log_loss
    )


@pytest.mark.filterwarnings(
    "ignore:Many rows have one value:bayesmix.DataWarning"
)  # as the ties are meant to
@pytest.mark.filterwarnings("ignore:Constant within a class:bayesmix.DataWarning")
@pytest.mark.parametrize("seed", range(4))
def test_ties_few_levels_and_near_collinear_columns(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows := int(rng.integers(30, 150))) % 3
    base = (rng.standard_normal((n_rows, 3)) + 4 * np.eye(3)[y]) * 10.0 ** rng.integers(-2, 3)
    sums = base @ rng.integers(-2, 3, (3, 3)) / 3
    rounded = np.hstack([base, sums]).round(int(rng.integers(3, 8)))
    levels = rng.integers(3, size=n_rows) * (y > 0)
    X = np.column_stack([rounded, levels, np.maximum(base[:, 0], np.median(base[:, 0]))])
    model = fit(X, y, inference=("bayes", "em")[seed % 2])
    assert np.isfinite(model.predict_log_proba(X)).all() and model.score(X, y) > 0.9
