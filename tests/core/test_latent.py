import numpy as np
import pytest
from scipy import integrate, stats

from bayesmix.core.cells import Cells
from bayesmix.core.latent import latent_rows
from bayesmix.core.mixture import Mixtures
from bayesmix.core.scaling import Scaling
from bayesmix.core.truncated import in_interval

pytestmark = pytest.mark.filterwarnings("error")
INF, NAN = np.inf, np.nan
MEAN, COVARIANCE = np.array([0.3, -0.2]), np.array([[1.0, 0.6], [0.6, 0.8]])


def cells_of(low, high, errors=None):
    low, high = np.atleast_2d(low).astype(float), np.atleast_2d(high).astype(float)
    values = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, NAN))
    return Cells(values, low, high, errors)


def under(cells, means, covariances):
    """Each row's log probability, and the sums over rows of the first two moments about each mean."""
    logs, first, second = np.empty((len(means), len(cells))), 0, 0
    for rows, latent in latent_rows(cells, means, covariances):
        logs[:, rows] = latent.log_density
        sums = latent.moments(np.ones_like(latent.log_density))
        first, second = first + sums[0], second + sums[1]
    return logs, first, second


def by_quadrature(low, high, covariance, errors):
    """The same for one row in two columns, by Gauss-Legendre over what was measured."""
    nodes, weights = np.polynomial.legendre.leggauss(120)
    axes = [
        ([a], [1.0]) if a == b else ((a + b) / 2 + (b - a) / 2 * nodes, (b - a) / 2 * weights)
        for a, b in zip(np.maximum(low, -12), np.minimum(high, 12), strict=True)
    ]
    points = np.stack(np.meshgrid(axes[0][0], axes[1][0], indexing="ij"), axis=-1).reshape(-1, 2)
    masses = np.outer(axes[0][1], axes[1][1]).ravel() * stats.multivariate_normal(
        MEAN, covariance + errors
    ).pdf(points)
    gain = covariance @ np.linalg.inv(covariance + errors)
    true, shares = (points - MEAN) @ gain.T, masses / masses.sum()
    return np.log(masses.sum()), shares @ true, (true.T * shares) @ true + covariance - gain @ covariance


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-INF, 0.3),
        (1, INF),
        (-0.5, 0.5),
        (8, 9),
        (-50, -45),
        (40, INF),
        (2, 2 + 1e-7),
        (60, 60.005),
        (35, 35.05),
    ],
)
def test_an_interval_agrees_with_integration_however_far_or_narrow(low, high):
    near = np.clip(0, low, high)
    a, b = max(low, near - 12 / max(1, abs(near) / 4)), min(high, near + 12 / max(1, abs(near) / 4))
    mass, first, second = (
        integrate.quad(lambda t, k=k: t**k * np.exp(-t * near - t * t / 2), a - near, b - near, epsabs=0)[0]
        if k != 1 or low != -high
        else 0.0
        for k in range(3)
    )
    found = np.ravel(in_interval(*np.array([[0.0], [1.0], [low], [high]])))
    variance = second / mass - (first / mass) ** 2
    assert found[0] == pytest.approx(np.log(mass) + stats.norm.logpdf(near), abs=1e-5)
    assert found[1] == pytest.approx(near + first / mass, abs=3e-3 * np.sqrt(variance))
    assert found[2] == pytest.approx(variance, rel=5e-3)


@pytest.mark.parametrize("errors", [None, np.diag([0.3, 0.0]), np.array([[0.5, -0.2], [-0.2, 0.4]])])
@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("low", "high", "n_intervals"),
    [
        ([1, 0.5], [1, 0.5], 0),
        ([1, -INF], [1, INF], 0),
        ([1, -INF], [1, -0.7], 1),
        ([0.5, -1], [1.5, -1], 1),
        ([0.5, -INF], [INF, INF], 1),
        ([-INF, 0.5], [INF, INF], 1),
        ([0.5, -1.5], [1.5, -0.5], 2),
        ([0.5, 0.5], [INF, INF], 2),
    ],
)
def test_a_row_agrees_with_integration(low, high, n_intervals, correlated, errors):
    covariance = COVARIANCE if correlated else np.diag(np.diag(COVARIANCE))
    cells = cells_of(
        low, high, None if errors is None else (errors if errors[0, 1] else np.diag(errors))[None]
    )
    expected = by_quadrature(low, high, covariance, 0 if errors is None else errors)
    exact = n_intervals < 2 or (not correlated and (errors is None or not errors[0, 1]))
    for ours, theirs in zip(under(cells, MEAN[None], covariance[None]), expected, strict=True):
        np.testing.assert_allclose(ours.squeeze(), theirs, atol=1e-8 if exact else 0.02)


@pytest.mark.parametrize(("correlation", "slack"), [(0.3, 0.001), (0.6, 0.005), (0.9, 0.03)])
def test_the_answers_to_four_rating_items_have_probabilities_that_sum_to_one(correlation, slack):
    answers = np.indices([5] * 4).reshape(4, -1).T + 1.0
    cells = cells_of(np.where(answers == 1, -INF, answers - 0.5), np.where(answers == 5, INF, answers + 0.5))
    covariance = 0.81 * ((1 - correlation) * np.eye(4) + correlation)
    ((_, latent),) = latent_rows(cells, np.full((1, 4), 4.2), covariance[None])
    chances = np.exp(latent.log_density)
    first, second = latent.moments(chances / chances.sum())
    assert chances.sum() == pytest.approx(1, abs=slack)
    np.testing.assert_allclose(first, 0, atol=slack)
    np.testing.assert_allclose(second[0], covariance, atol=2 * slack)


@pytest.mark.parametrize("with_errors", [False, True])
def test_rows_together_equal_rows_alone_in_any_units(with_errors):
    rng = np.random.default_rng(0)
    X, ways = rng.normal(size=(40, 4)), rng.integers(5, size=(40, 4))
    low, high = X - np.choose(ways, [0, 0, 0.5, INF, INF]), X + np.choose(ways, [0, 0, 0.5, 0, INF])
    cells = cells_of(low, high, rng.random((40, 4)) if with_errors else None)
    means, roots = rng.normal(size=(3, 4)), rng.normal(size=(3, 4, 8)) / 2
    together = under(cells, means, roots @ roots.mT)
    alone = [under(cells[[row]], means, roots @ roots.mT) for row in range(40)]
    np.testing.assert_allclose(together[0], np.hstack([each[0] for each in alone]), atol=1e-10)
    for _, latent in latent_rows(cells, means, roots @ roots.mT):
        summed = latent.uncertainty(np.ones_like(latent.log_density))
        np.testing.assert_allclose(
            latent.variances().sum(axis=2), np.diagonal(summed, axis1=1, axis2=2), atol=1e-12
        )
    np.testing.assert_allclose(together[2], sum(each[2] for each in alone), atol=1e-9)
    units = Scaling(np.array([1e9, 0, 5, 0]), np.array([1e8, 1e-7, 1, 3]))
    scaled = under(cells.rescaled(units), units.apply(means), units.apply_to_covariances(roots @ roots.mT))
    np.testing.assert_allclose(scaled[0].sum(axis=1) + cells.log_jacobian(units), together[0].sum(axis=1))


def test_a_vanishing_variance_stays_finite_and_a_singular_one_gives_nan():
    cells = cells_of([[0, -1], [3, -1]], [[1, 0], [4, 0]])
    logs, _, second = under(cells, np.array([MEAN, MEAN]), np.array([1e-14 * COVARIANCE, np.ones((2, 2))]))
    assert logs[0, 0] == pytest.approx(0, abs=1e-12) and -INF < logs[0, 1] < -1e12
    assert np.isfinite(second[0]).all() and np.isnan(logs[1]).all()


def test_a_mixture_scores_exact_repeated_and_student_rows():
    cells = cells_of([[1.0], [-INF], [0.5], [-INF], [-INF]], [[1.0], [0.0], [1.5], [0.0], [INF]])
    parts = np.array([[0.3, 0.7]]), np.array([[[0.0], [2.0]]]), np.ones((1, 2, 1, 1))
    for dof, law, slack in (
        (None, stats.norm([0, 2]), 1e-12),
        (np.full((1, 2), 5.0), stats.t(5, [0, 2]), 1e-3),
    ):
        chances = np.array([law.pdf(1), law.cdf(0), law.cdf(1.5) - law.cdf(0.5), law.cdf(0), [1, 1]]) @ [
            0.3,
            0.7,
        ]
        np.testing.assert_allclose(Mixtures(*parts, dof).log_density(cells), np.log(chances), atol=slack)


def one_factor(d, deviations):
    """Gaussians whose cells are independent given one factor, so that a box is an integral over that alone."""
    loadings = np.linspace(0.5, 2.0, d) * np.array(deviations)[:, None]
    means = np.random.default_rng(0).normal(scale=0.2, size=loadings.shape)
    return (
        means,
        loadings,
        loadings[:, :, None] * loadings[:, None] + np.multiply.outer(np.square(deviations), np.eye(d)),
    )


def over_the_factor(low, high, mean, loadings, deviation):
    """One row's log probability, and its first two moments about the mean."""
    factor = np.linspace(-8, 8, 4001)[:, None]
    logs, means, variances = in_interval(
        mean + factor * loadings, np.full(len(mean), deviation**2), low, high
    )
    masses = np.exp(logs.sum(axis=1)) * stats.norm.pdf(factor[:, 0]) * 0.004
    shares, offsets = masses / masses.sum(), means - mean
    second = (offsets.T * shares) @ offsets + np.diag(shares @ variances)
    return np.log(masses.sum()), shares @ offsets, second


@pytest.mark.parametrize("unit", [1.0, 1e-7, 1e9])
@pytest.mark.parametrize("deviation", [1.0, 3.0])
def test_many_fine_intervals_agree_with_integration(deviation, unit):
    means, loadings, covariances = one_factor(12, [deviation])
    # The eigenvalues repeat, so the default factor, and the rows with it, would vary between builds of LAPACK.
    X = np.random.default_rng(1).multivariate_normal(means[0], covariances[0], 20, method="cholesky").round()
    cells = cells_of((X - 0.5) * unit, (X + 0.5) * unit)
    logs, first, second = under(cells, means * unit, covariances * unit**2)
    exact = [over_the_factor(row - 0.5, row + 0.5, means[0], loadings[0], deviation) for row in X]
    # Matching two moments leaves out each cell's fourth cumulant, which is worth at most about 0.0017 / σ⁴.
    tolerance = 4 * np.sqrt(12) * 0.0017 / deviation**4
    np.testing.assert_allclose(logs[0], [each[0] for each in exact], atol=tolerance / 10)
    for power, sums in ((1, first), (2, second)):
        expected = np.mean([each[power] for each in exact], axis=0)
        np.testing.assert_allclose(sums[0] / unit**power / 20, expected, atol=tolerance * deviation**power)


def test_a_row_on_a_grid_scores_alike_whatever_rows_and_gaussians_come_with_it():
    means, _, covariances = one_factor(12, [2.0, 0.3, 1.5])
    X = np.random.default_rng(1).multivariate_normal(means[1], covariances[1], 6).round()
    low, high = X - 0.5, X + 0.5
    high[0, 0], low[1, 3], high[1, 3], high[2, 5] = INF, -INF, INF, low[2, 5]
    cells = cells_of(low, high)
    together = under(cells, means, covariances)
    for at in range(3):
        alone = [under(cells[[row]], means[[at]], covariances[[at]]) for row in range(6)]
        np.testing.assert_allclose(together[0][at], [each[0].item() for each in alone])
        for moment in (1, 2):
            np.testing.assert_allclose(
                together[moment][at], sum(each[moment][0] for each in alone), atol=1e-9
            )
    for _, latent in latent_rows(cells, means, covariances):
        sums = latent.uncertainty(np.ones_like(latent.log_density))
        np.testing.assert_allclose(latent.variances().sum(axis=2), sums.diagonal(0, 1, 2), atol=1e-9)


def test_a_gaussian_within_one_cell_of_a_grid_has_a_probability_of_one():
    _, _, covariances = one_factor(12, [0.02])
    logs = under(cells_of(np.full(12, -0.5), np.full(12, 0.5)), np.zeros((1, 12)), covariances)[0]
    assert logs.item() == pytest.approx(0, abs=1e-6)
