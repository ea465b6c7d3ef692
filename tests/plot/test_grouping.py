from io import BytesIO

import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.path import Path

import bayesmix as bm
from tests.plot.test_mixture_plots import dots, legend


@pytest.fixture(scope="module")
def skewed():
    X = np.random.default_rng(0).gamma(2, size=(1000, 2)) + 15 * (np.arange(1000) % 2)[:, None]
    return X, bm.EMMixture(6, "VVV", random_state=0).fit(X)


@pytest.mark.parametrize(
    "name", ["groups", "projection", "group_tree", "group_counts", "pairs", "profiles", "importance"]
)
def test_each_plot_takes_groups_and_keeps_names_as_text(name, result, figure):
    getattr(bm.plot, name)(result.groups, ax=figure)
    figure.savefig(BytesIO())
    assert figure.axes[0].has_data()


def test_an_outline_holds_its_share_of_a_skewed_group(skewed, figure):
    X, fit = skewed
    ax = bm.plot.groups(fit, prob=0.8, ax=figure)
    outlines = [each for each in ax.collections if isinstance(each, ContourSet)]
    assert legend(ax)[:3] == ["group 0", "group 1", "80% outline"]
    for group, outline in enumerate(outlines):
        rows = X[fit.groups().labels == group]
        inside = sum(Path(ring).contains_points(rows) for ring in outline.allsegs[0]) % 2
        # Three standard errors of a share of 500 rows.
        assert inside.mean() == pytest.approx(0.8, abs=0.055)


def test_the_band_in_the_tree_is_the_level_of_two_groups(skewed, figure):
    groups = skewed[1].groups()
    ax = bm.plot.group_tree(groups, ax=figure)
    joins = sorted(link[1, 1] for link in ax.collections[0].get_segments())
    np.testing.assert_allclose(ax.patches[0].get_bbox().intervaly, joins[-2:])
    ticks = np.array([float(each.get_text().replace(",", "")) for each in ax.get_yticklabels()])
    np.testing.assert_array_equal(ax.get_yticks() < joins[-1], ticks < groups.tree[-1, 2])


def test_the_tree_names_the_columns_that_make_each_split(result, figure):
    texts = sorted(bm.plot.group_tree(result, ax=figure).texts, key=lambda each: -each.get_position()[1])
    assert [each.get_text() for each in texts[:2]] == ["<script>", "$x_$"]


def test_importance_is_drawn_in_falling_order(result, figure):
    ax, expected = (
        bm.plot.importance(result, ax=figure),
        result.groups.importance.sort_values(ascending=False),
    )
    assert [each.get_text() for each in ax.get_yticklabels()] == list(expected.index)
    np.testing.assert_allclose(ax.containers[0].datavalues, expected)


def test_the_projection_finds_a_gap_that_no_pair_of_columns_shows(figure):
    rng, truth = np.random.default_rng(0), np.arange(400) % 2
    hidden = rng.normal(size=(400, 8)) * [1, *[20] * 7] + 9 * np.outer(truth, np.eye(8)[0])
    X = hidden @ np.linalg.qr(rng.normal(size=(8, 8)))[0]
    X[0, 0] = np.nan
    ax = bm.plot.projection(bm.EMMixture(2, "EEE").fit(X, start=truth), ax=figure)
    first, second = (dots(ax, group)[1:, 0] for group in range(2))
    assert abs(first.mean() - second.mean()) > 8 * first.std()


def test_group_counts_are_the_posterior(result, skewed, figure):
    heights = bm.plot.group_counts(result, ax=figure).containers[0].datavalues
    np.testing.assert_allclose(heights[:3], result.bayes.groups().posterior[:3])
    with pytest.raises(TypeError, match="EM fit has one count"):
        bm.plot.group_counts(skewed[1])
    with pytest.raises(TypeError, match="needs Groups"):
        bm.plot.groups(bm.DecisionDirected())


@pytest.mark.parametrize("name", ["groups", "projection", "group_tree"])
def test_one_gaussian_in_one_column(name, figure):
    X = np.random.default_rng(0).normal(size=50)
    ax = getattr(bm.plot, name)(bm.EMMixture([1, 2], "EEE", random_state=0).fit(X), ax=figure)
    assert "group 0" in legend(ax)
