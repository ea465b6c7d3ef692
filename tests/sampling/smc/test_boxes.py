import numpy as np
import pytest
from scipy import stats

from bayesmix.sampling.smc.boxes import draw_rows, new_box

N_DRAWS, INF = 20_000, np.inf


@pytest.mark.parametrize("correlation", [0.5, -0.45, 0.999])
@pytest.mark.parametrize(
    ("low", "high"),
    [([0, 0.5, -INF], [INF, INF, INF]), ([-1, -INF, -0.5], [0.5, 0, 1.5]), ([0.5, 0, -INF], [INF, 3, 1])],
)
def test_draws_match_those_that_fall_in_the_box(low, high, correlation):
    rng, means = np.random.default_rng(0), np.array([[0.0, 0, 0], [1, 1, 1]])
    covariances = np.array([1, 2])[:, None, None] * (correlation + (1 - correlation) * np.eye(3))
    weights, ends = np.array([0.7, 0.3]), tuple(np.tile(each, (N_DRAWS, 1)) * 1.0 for each in (low, high))
    labels, rows = np.empty(N_DRAWS, dtype=np.intp), np.empty((N_DRAWS, 3))
    by_row = (np.repeat(each[None], N_DRAWS, axis=0) for each in (means, covariances, np.log(weights)))
    assert draw_rows(new_box(3), ends, *by_row, (labels, rows), rng)
    all_labels = rng.choice(2, 10 * N_DRAWS, p=weights)
    noise = rng.multivariate_normal(np.zeros(3), covariances[0], len(all_labels))
    all_rows = means[all_labels] + np.sqrt(1 + all_labels[:, None]) * noise
    inside = ((low < all_rows) & (all_rows < high)).all(axis=1)
    ours, theirs = (
        np.column_stack([k, x, x**2, x * np.roll(x, 1, axis=1)])
        for k, x in ((labels, rows), (all_labels[inside], all_rows[inside]))
    )
    assert np.abs(stats.ttest_ind(ours, theirs, equal_var=False).statistic).max() < 4
