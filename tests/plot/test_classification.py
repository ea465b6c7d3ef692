from io import BytesIO

import numpy as np
import pytest
from matplotlib.collections import PathCollection
from matplotlib.contour import ContourSet

import bayesmix as bm


def test_the_boundary_is_where_two_classes_tie(discriminant, classes, figure):
    ax = bm.plot.decision_regions(discriminant, ax=figure)
    lines = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    points = np.vstack([each.get_paths()[0].vertices for each in lines])
    ranked = np.sort(discriminant.predict_proba(np.column_stack([np.full(len(points), np.nan), points])))
    assert np.quantile(ranked[:, -1] - ranked[:, -2], 0.95) < 0.01
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == sorted(set(classes))
    figure.savefig(BytesIO())


def test_a_cost_moves_the_boundary(table, classes, figure):
    X, y = table[["<script>"]], classes == "$a_$"
    fit = bm.MixtureDiscriminant(1, "E", inference="em", cost=[[0, 1], [99, 0]]).fit(X, y)
    boundary = bm.plot.decision_regions(fit, X, y, ax=figure).lines[-1].get_xdata()[0]
    assert fit.predict_proba([[boundary]])[0, 1] == pytest.approx(0.01, rel=0.25)


def test_a_true_model_is_calibrated_and_a_shifted_one_is_not(figure):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=8000)
    X = (rng.normal(size=8000) + 1.5 * y)[:, None]
    fit = bm.MixtureDiscriminant(1, "E", inference="em").fit(X, y)
    misses = []
    for ax, shift in zip(figure.subplots(1, 2), (0, 1), strict=True):
        stated, seen = bm.plot.calibration(fit, X + shift, y, ax=ax).collections[-1].get_offsets().T
        misses.append(np.abs(stated - seen).max())
    # A bin of 1,000 rows has a standard error of 0.016.
    assert misses[0] < 0.05 < 0.2 < misses[1]


def test_scores_give_the_same_picture_as_their_fit(discriminant, table, classes, figure):
    y = np.where(np.arange(180) < 7, None, classes.astype(object))
    left, right = figure.subplots(1, 2)
    bm.plot.calibration(discriminant, table, y, ax=left)
    bm.plot.calibration(discriminant.evaluate(table, y), y=y, ax=right)
    drawn = [np.vstack([each.get_offsets() for each in ax.findobj(PathCollection)]) for ax in (left, right)]
    np.testing.assert_allclose(*drawn)
    with pytest.raises(ValueError, match="the very classes"):
        bm.plot.calibration(discriminant.evaluate(table, y), y=classes)


def test_training_rows_are_called_so(discriminant, table, figure):
    assert "180 training rows" in bm.plot.calibration(discriminant, ax=figure).get_title("left")
    with pytest.raises(ValueError, match="both X and y"):
        bm.plot.calibration(discriminant, table)
