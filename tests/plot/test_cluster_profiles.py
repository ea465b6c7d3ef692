import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

HALVES = np.arange(300) % 2


def test_each_column_is_read_off_a_scale_in_its_own_units(table, figure):
    X = table[["<script>", "$x_$"]] * [1, 100] + [0, 5000]
    fit = bm.EMMixture(3, "EEI", random_state=0).fit(X)
    ax = bm.plot.profiles(fit, ax=figure)
    for line in range(2):
        ticks = [each for each in ax.texts if round(each.get_position()[1]) == line]
        numbers = [float(each.get_text().replace(",", "").replace("−", "-")) for each in ticks]
        scale = np.polyfit([each.get_position()[0] for each in ticks], numbers, 1)
        drawn = [np.polyval(scale, each.get_xdata()[line]) for each in ax.lines]
        np.testing.assert_allclose(drawn, fit.means_[:, line], atol=1e-6)


@pytest.mark.parametrize("of_groups", [False, True])
def test_ratings_are_on_the_scale_of_the_answers(of_groups, figure):
    latent = np.random.default_rng(0).normal(size=(300, 3)) + np.where(HALVES, 5.5, 1.5)[:, None]
    X = latent.round().clip(1, 5)
    fit = bm.EMMixture(2, "EII", random_state=0).fit(X)
    ax = bm.plot.profiles(fit.groups() if of_groups else fit, ax=figure)
    assert fit.means_.max() > 5 and not ax.texts
    # A few rows are in doubt between the two.
    means = sorted(each.get_xdata().tolist() for each in ax.lines)
    np.testing.assert_allclose(means, [X[half == HALVES].mean(axis=0) for half in (0, 1)], atol=0.02)
    bars = np.array([each.get_segments() for each in ax.collections])[..., 0]
    assert (bars.min(), bars.max()) == (1, 5)


def test_a_plot_of_some_categories_says_so(figure):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"q{at}": rng.integers(3, size=300) + HALVES for at in range(12)})
    ax = bm.plot.profiles(bm.EMMixture(2, categorical=list(X), random_state=0).fit(X), ax=figure)
    assert ax.get_title("left") == "20 of 48 categories"
    assert {each.get_text()[-1] for each in ax.get_yticklabels()} == {"0", "3"}
