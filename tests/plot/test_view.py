"""Plots of fits that log, reduce or weigh their table are in the table's own columns and units."""

from io import BytesIO
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.path import Path

import bayesmix as bm
from bayesmix.plot.view import view_of
from tests.plot.test_mixture_plots import dots, legend

HALVES = np.arange(400) % 2


@pytest.fixture(scope="module")
def wide():
    """The groups differ in the log of c3 and in c7."""
    values = np.random.default_rng(0).normal(size=(400, 10))
    values[:, [3, 7]] += 6 * HALVES[:, None]
    values[:, 3] = np.exp(values[:, 3] + 3)
    return pd.DataFrame(values).add_prefix("c")


@pytest.fixture(scope="module", params=[None, 3], ids=["logged", "reduced"])
def fit(request, wide):
    return bm.EMMixture(2, "EEE", log_columns=["c3"], reduce=request.param, random_state=0).fit(wide)


def share_inside(rings, rows):
    return (sum(Path(np.asarray(ring)).contains_points(rows) for ring in rings) % 2).mean()


def contours(ax):
    return [each.allsegs[0] for each in ax.collections if isinstance(each, ContourSet)]


@pytest.mark.parametrize("name", ["clusters", "groups"])
def test_rows_and_outlines_are_in_the_tables_units(name, fit, wide, figure):
    ax = getattr(bm.plot, name)(fit, ax=figure)
    assert (ax.get_xlabel(), ax.get_xscale(), ax.get_ylabel(), ax.get_yscale()) == (
        "c3",
        "log",
        "c7",
        "linear",
    )
    outlines = contours(ax) or [[line.get_xydata()] for line in ax.lines]
    labels = fit.labels_ if name == "clusters" else fit.groups().labels
    for look, rings in enumerate(outlines):
        rows = wide[["c3", "c7"]].to_numpy()[labels == look]
        np.testing.assert_allclose(dots(ax, look), rows)
        # Three standard errors of a share of 200 rows.
        assert share_inside(rings, rows) == pytest.approx(0.9, abs=0.064)


def test_area_on_a_log_axis_is_probability(fit, wide, figure):
    curve, surface = figure.subplots(1, 2)
    x, y = bm.plot.density(fit, columns="c3", ax=curve).lines[0].get_data()
    assert np.trapezoid(y, np.log(x)) == pytest.approx(1, abs=0.005)
    heights, edges, _ = curve.patches[0].get_data()
    assert heights @ np.diff(np.log(edges)) == pytest.approx(1)
    (rings,) = contours(bm.plot.density(fit, levels=(0.5,), ax=surface))
    # Four standard errors of a share of 4,000 rows.
    rows = fit.sample(4000, random_state=0)[0][["c3", "c7"]]
    assert share_inside(rings, rows) == pytest.approx(0.5, abs=0.032)


@pytest.mark.parametrize("name", ["projection", "profiles", "decision_regions", "importance"])
def test_the_other_plots_name_the_tables_columns(name, fit, figure):
    ax = getattr(bm.plot, name)(fit, ax=figure)
    words = [ax.get_xlabel(), ax.get_ylabel(), *(each.get_text() for each in ax.get_yticklabels())]
    assert "c3" in " ".join(words) and "c7" in " ".join(words) and "log(" not in " ".join(words)


# The chains are far too short to settle.
@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
def test_a_reduced_posterior_is_checked_in_the_tables_columns(wide, figure):
    options = {"log_columns": ["c3"], "reduce": 2, "draws": 40, "tune": 20, "chains": 1, "random_state": 0}
    fit = bm.BayesMixture(2, "EEE", **options).fit(wide)
    parts = figure.subfigures(4)
    (check,) = bm.plot.predictive_check(fit, columns="c3", ax=parts[0])
    (x, observed), simulated = check.lines[-1].get_data(), [line.get_ydata() for line in check.lines[:-1]]
    assert check.get_xscale() == "log" and np.trapezoid(observed, np.log(x)) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(abs(np.mean(simulated, axis=0) - observed), np.log(x)) < 0.2
    (pit,) = bm.plot.loo_pit(fit, columns="c7", ax=parts[1])
    assert abs(pit.lines[0].get_ydata()).max() < 1.36 / np.sqrt(400)
    means = bm.plot.prior_posterior(fit, "c3", ax=parts[2])[0]
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in means.lines]
    np.testing.assert_allclose(np.log(peaks), fit.means_[:, 3], atol=0.2)
    assert bm.plot.co_clustering(fit, wide[:20], ax=parts[3]).images[0].get_array().shape == (20, 20)


def test_zeros_have_a_place_on_a_log_axis(figure):
    X = np.random.default_rng(0).poisson(np.where(HALVES, 60, 1.0)[:, None], (400, 2))
    ax = bm.plot.clusters(bm.EMMixture(2, "VVI", log_columns=[0], random_state=0).fit(X), ax=figure)
    figure.savefig(BytesIO())
    assert ax.get_xticklabels()[0].get_text() == "0"
    assert (np.vstack([dots(ax, 0), dots(ax, 1)])[:, 0] == ax.get_xticks()[0]).sum() == (X[:, 0] == 0).sum()


def test_ratings_are_jittered_within_their_step(figure):
    X = np.random.default_rng(0).normal(3, 1, (200, 2)).round().clip(1, 5)
    ax = bm.plot.clusters(bm.EMMixture(1, "EII").fit(X), ax=figure)
    np.testing.assert_array_equal(dots(ax, 0).round(), X)
    assert len(np.unique(dots(ax, 0))) == X.size and ax.get_title("left") == "Ties are jittered"


def test_rows_look_like_their_weight(figure):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(100, 2)), rng.integers(4, size=100)
    fit, (left, right) = bm.EMMixture(1, "VVV").fit(X, sample_weight=weights), figure.subplots(1, 2)
    areas = bm.plot.clusters(fit, X, ax=left).collections[0].get_sizes()
    np.testing.assert_allclose(areas / areas.min(), weights[weights > 0])
    assert "area shows weight" in legend(left)
    heights, edges, _ = bm.plot.density(fit, columns=0, ax=right).patches[0].get_data()
    np.testing.assert_allclose(heights, np.histogram(X[:, 0].repeat(weights), edges, density=True)[0])


def test_default_columns_are_added_by_the_bhattacharyya_bound():
    rng = np.random.default_rng(0)
    X = np.vstack(
        [rng.normal(size=(100, 6)) @ rng.normal(size=(6, 6)) + rng.normal(size=6) for _ in range(3)]
    )
    view = view_of(bm.EMMixture(3, "VVV").fit(X, labels=np.arange(300) // 100))

    def bound(columns):
        total = 0
        for pair in map(list, combinations(range(3), 2)):
            gap, own = (
                np.diff(view.means[pair][:, columns], axis=0)[0],
                view.covariances[np.ix_(pair, columns, columns)],
            )
            ratio = np.linalg.det(own.mean(axis=0)) / np.sqrt(np.linalg.det(own).prod())
            total += np.exp(-gap @ np.linalg.solve(own.mean(axis=0), gap) / 8) / np.sqrt(ratio)
        return total

    chosen = []
    for size in range(1, 6):
        chosen.append(min(set(range(6)) - set(chosen), key=lambda at: bound([*chosen, at])))
        assert view.positions(None, size) == sorted(chosen)
