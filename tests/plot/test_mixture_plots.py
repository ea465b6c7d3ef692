from dataclasses import replace
from io import BytesIO

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.text import Text
from scipy import stats
from sklearn.exceptions import NotFittedError

import bayesmix as bm
from bayesmix.plot.canvas import fitted

QUICK = {"draws": 60, "tune": 30, "chains": 1, "random_state": 0}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def dots(ax, cluster):
    """The places of the filled markers in a cluster's colour."""
    color = bm.plot.cluster_color(cluster).lower()
    filled = [each for each in ax.collections if len(each.get_facecolor())]
    return np.vstack([each.get_offsets() for each in filled if to_hex(each.get_facecolor()[0]) == color])


@pytest.mark.parametrize(
    "name", ["clusters", "pairs", "profiles", "density", "prior_posterior", "decision_regions"]
)
def test_names_stay_text_and_no_setting_changes(name, result, figure):
    before = dict(matplotlib.rcParams)
    getattr(bm.plot, name)(result, **({"column": "$x_$"} if name == "prior_posterior" else {}), ax=figure)
    # As mathtext, "$x_$" is a syntax error, which drawing would raise.
    figure.savefig(BytesIO())
    assert any("$x_$" in text.get_text() for text in figure.findobj(Text))
    assert dict(matplotlib.rcParams) == before


def test_axes_in_and_axes_out(result, figure):
    axes = figure.subplots(1, 3)
    assert bm.plot.counts(result.bayes, ax=axes[0]) is axes[0]
    assert list(bm.plot.bic_and_posterior(result, ax=axes[1:])) == list(axes[1:])
    with pytest.raises(ValueError, match="ax must be 2"):
        bm.plot.bic_and_posterior(result, ax=axes)


def test_without_axes_pyplot_gets_one_new_figure(result):
    from matplotlib import pyplot

    before = set(pyplot.get_fignums())
    ax = bm.plot.bic(result)
    assert set(pyplot.get_fignums()) - before == {ax.figure.number}
    pyplot.close(ax.figure)


def test_ninety_clusters_look_different():
    assert len({(bm.plot.cluster_color(k), bm.plot.cluster_marker(k)) for k in range(-1, 90)}) == 91


def test_a_long_name_keeps_both_ends():
    text = fitted("start" + "x" * 200 + "end", 20)
    assert text.startswith("start") and text.endswith("end") and len(text) <= 41


def test_bic_draws_every_gap_and_magnifies_the_top(result, figure):
    ax, table = bm.plot.bic(result, highlight="spherical", ax=figure), result.em.bic_table_
    for line in ax.lines:
        np.testing.assert_allclose(line.get_ydata(), table[line.get_label()] - result.em.bic_)
    assert len(ax.lines) == 14 and legend(ax) == ["VII", "13 others"]
    top, below = ax.transData.transform([(1, 0), (1, -10)])[:, 1]
    assert (top - below) / ax.bbox.height > 0.15


def test_counts_are_the_table(result, figure):
    implied, posterior = bm.plot.counts(result, ax=figure).containers
    for bars, column in ((implied, "bic_probability"), (posterior, "posterior_probability")):
        np.testing.assert_allclose(bars.datavalues, result.table[column][: len(bars)])
        assert sum(bars.datavalues) > 0.99


def test_clusters_choose_columns_and_account_for_every_row(result, table, figure, monkeypatch):
    monkeypatch.setattr("bayesmix.plot.marks.DOUBTFUL", 0.001)
    ax, labels = bm.plot.clusters(result, ax=figure), result.bayes.labels_
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("<script>", "$x_$")
    for cluster in range(result.bayes.n_components_):
        np.testing.assert_array_equal(dots(ax, cluster), table.values[4:, 1:][labels[4:] == cluster])
    ticks = np.concatenate([line.get_ydata() for line in ax.lines if line.get_marker() == "_"])
    assert sorted(ticks) == sorted(table["$x_$"][:4])
    assert len(ax.collections[-1].get_offsets()) == (result.bayes.uncertainty_[4:] > 0.001).sum()


def test_an_ellipse_holds_its_mass(result, figure):
    ax, fit = bm.plot.clusters(result, columns=[2, 0], prob=0.5, ax=figure), result.bayes
    offsets = ax.lines[0].get_xydata() - fit.means_[0, [2, 0]]
    precision = np.linalg.inv(fit.covariances_[0][np.ix_([2, 0], [2, 0])])
    np.testing.assert_allclose(stats.chi2.cdf(((offsets @ precision) * offsets).sum(axis=1), 2), 0.5)


def test_bics_groups_take_the_colours_of_the_posteriors_clusters(result, table, figure):
    renumbered = bm.EMMixture(3, "EII").fit(table, labels=(result.bayes.labels_ + 1) % 3)
    left, right = figure.subplots(1, 2)
    bm.plot.clusters(result, ax=left)
    bm.plot.clusters(replace(result, em=renumbered), method="bic", ax=right)
    for cluster in range(3):
        np.testing.assert_array_equal(dots(left, cluster), dots(right, cluster))


def test_noise_rows_are_grey(table, figure):
    X = np.vstack([table.values[:, 1:], np.random.default_rng(0).uniform(-15, 20, (40, 2))])
    fit = bm.EMMixture(3, "EII", noise=True, random_state=0).fit(X)
    left, right = figure.subplots(1, 2)
    bm.plot.clusters(fit, X, ax=left)
    assert len(dots(left, -1)) == (fit.labels_ == -1).sum() > 20 and "noise" in legend(left)
    assert "noise" in legend(bm.plot.decision_regions(fit, X, ax=right))
    assert legend(bm.plot.density(fit, levels=(0.5, 0.95), ax=Figure())) == [
        "holds 50%",
        "95% reaches into the noise",
    ]


def test_a_large_table_is_sampled_and_an_outlier_left_off(figure):
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X[0] = 1e6
    with pytest.warns(bm.DataWarning, match="outlier"):
        fit = bm.EMMixture(1, "VVV").fit(X)
    ax = bm.plot.clusters(fit, X, ax=figure)
    assert len(dots(ax, 0)) == 3000 and ax.get_xlim()[1] < 10
    assert ax.get_title("left") == "A random 3,000 of 20,000 rows; 1 far outlier not drawn"


@pytest.mark.parametrize(("d", "side"), [(1, 1), (2, 2), (9, 5)])
def test_pairs_of_few_and_many_columns(d, side, figure):
    X = np.random.default_rng(0).normal(size=(100, d))
    X[::2, -1] += 8
    axes = bm.plot.pairs(bm.EMMixture(2, "VII", random_state=0).fit(X), X, ax=figure)
    assert axes.shape == (side, side) and axes[-1, -1].get_xlabel() == f"x{d - 1}"


def test_a_curve_is_the_density_and_only_a_posterior_has_a_band(result, figure):
    bayes, em = figure.subplots(1, 2)
    x, y = bm.plot.density(result, columns="$x_$", ax=bayes).lines[0].get_data()
    np.testing.assert_allclose(y, result.bayes.density(x, "$x_$")["density"])
    assert "90% credible band" in legend(bayes)
    bm.plot.density(result.em, columns="$x_$", ax=em)
    assert not em.collections and legend(em) == ["histogram", "fitted density"]


def test_the_band_round_a_contour_is_where_the_interval_holds_its_height(result):
    figure = Figure((4, 4), dpi=100)
    ax = bm.plot.density(result, levels=(0.8,), ax=figure.add_axes((0, 0, 1, 1)))
    for artist in ax.get_children():
        artist.set_visible(isinstance(artist, PathPatch))
    figure.savefig(file := BytesIO(), format="rgba")
    shaded = np.frombuffer(file.getvalue(), np.uint8).reshape(400, 400, 4)[::-1, :, 0] < 240
    pixels = np.random.default_rng(0).integers(400, size=(2000, 2))
    band = result.bayes.density(ax.transData.inverted().transform(pixels + 0.5), [1, 2])
    height = np.exp(ax.collections[-1].levels[0])
    # Three standard errors of a mass that is found from 10,000 simulated rows.
    low, high = result.bayes.density_levels([0.812, 0.788], [1, 2])
    assert low < height < high
    inside = ((band["lower"] < height) & (height < band["upper"])).to_numpy()
    # They may differ only in the pixels along the edge.
    assert (shaded[pixels[:, 1], pixels[:, 0]] != inside).sum() < 0.1 * inside.sum()


def test_co_clustering_is_the_matrix_in_blocks(result, figure):
    drawn = np.asarray(bm.plot.co_clustering(result, ax=figure).images[0].get_array())
    np.testing.assert_allclose(
        np.sort(drawn.ravel()), np.sort(result.bayes.co_clustering().ravel()), atol=1e-9
    )
    first = (result.bayes.labels_ == 0).sum()
    assert drawn[:first, :first].mean() > 0.7 > 0.1 > drawn[:first, first:].mean()


def test_the_posterior_peaks_at_each_mean(result, figure):
    axes = bm.plot.prior_posterior(result, "<script>", ax=figure)
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in axes[0].lines]
    assert len(axes) == 4
    np.testing.assert_allclose(peaks, result.bayes.means_[:, 1], atol=0.2)


# The one chain is too short to settle.
@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
def test_what_is_known_gets_no_panel_and_each_prior_a_curve(table, figure):
    prior = bm.ConjugatePrior([[0.0], [7.0]], 1.0, np.inf, 1.0)
    fit = bm.BayesMixture(2, prior=prior, weights=[1 / 3, 2 / 3], **QUICK).fit(table[["<script>"]])
    axes = bm.plot.prior_posterior(fit, ax=figure)
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in axes[0].lines if line.get_ls() == "--"]
    assert len(axes) == 2
    np.testing.assert_allclose(peaks, [0, 7], atol=0.5)
    figure.savefig(BytesIO())


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda r, X: bm.plot.bic(r.bayes), TypeError, "needs an EMMixture"),
        (lambda r, X: bm.plot.bic(r, criterion="aic"), ValueError, "criterion='aic'"),
        (lambda r, X: bm.plot.co_clustering(r.em), TypeError, "needs a Bayesian mixture"),
        (lambda r, X: bm.plot.sharpening(r.em), TypeError, "needs a RecursiveMixture"),
        (lambda r, X: bm.plot.clusters(bm.EMMixture()), NotFittedError, "not fitted"),
        (lambda r, X: bm.plot.clusters(r, columns="height"), ValueError, "no column 'height'"),
        (lambda r, X: bm.plot.clusters(r, columns=[1, 1]), ValueError, "none twice"),
        (lambda r, X: bm.plot.clusters(r, method="em"), ValueError, "method='em'"),
        (lambda r, X: bm.plot.density(r, columns=[0, 1, 2]), ValueError, "at most 2 columns"),
        (lambda r, X: bm.plot.pairs(bm.cluster.Agglomerative(2).fit(X)), ValueError, "keeps no rows"),
    ],
)
def test_mistakes_are_named(call, error, words, result, table):
    with pytest.raises(error, match=words):
        call(result, table)
