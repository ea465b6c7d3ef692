from io import BytesIO

import numpy as np
import pytest

import bayesmix as bm


def test_the_recursive_posterior_is_drawn_with_its_band(table, figure):
    fit = bm.RecursiveMixture(2, n_particles=40, streaming=True, random_state=0)
    for start in range(0, 180, 30):
        fit.partial_fit(table[["<script>", "$x_$"]][start : start + 30])
    means, weights, spreads = bm.plot.sharpening(fit, "$x_$", ax=figure)
    history = fit.history_.sel(feature="$x_$", component=0)
    np.testing.assert_array_equal(means.lines[0].get_xdata(), history["n"])
    for ax, name in ((means, "means"), (weights, "weights"), (spreads, "means_sd")):
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), history[name])
    highest = means.collections[0].get_paths()[0].vertices[:, 1].max()
    assert highest == pytest.approx(float((history["means"] + 1.64485 * history["means_sd"]).max()), 1e-4)
    figure.savefig(BytesIO())


@pytest.mark.parametrize(("mode", "axis"), [("online", "rows seen"), ("batch", "pass over a batch")])
def test_decision_directed_learning_has_drift_and_no_band(mode, axis, table, figure):
    X = np.random.default_rng(0).normal(size=(200, 2)) + 12 * (np.arange(200) % 4 // 2)[:, None]
    fit = bm.DecisionDirected(2, mode=mode, random_state=0).fit(X[:4], labels=[0, 0, 1, 1]).partial_fit(X[4:])
    means, _, drift = bm.plot.sharpening(fit, ax=figure)
    assert not means.collections and means.get_xlabel() == axis
    np.testing.assert_array_equal(drift.lines[1].get_ydata(), fit.history_["drift"][:, 1])


@pytest.mark.parametrize("reduce", [None, 2])
def test_a_mapped_stream_is_drawn_in_the_columns_units(reduce, table, figure):
    X = np.exp(table.set_axis(list("abc"), axis=1))
    fit = bm.RecursiveMixture(2, n_particles=40, log_columns=list("abc"), reduce=reduce, random_state=0).fit(
        X
    )
    last = [line.get_ydata()[-1] for line in bm.plot.sharpening(fit, "b", ax=figure)[0].lines]
    # Each is a mean of 100 draws with a standard deviation of about 0.15.
    np.testing.assert_allclose(np.log(last), fit.means_[:, 1], atol=0.1)
