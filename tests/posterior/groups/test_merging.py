"""The rule, on mixtures whose dips are known."""

import numpy as np
import pytest
from scipy import stats

from bayesmix.core.mixture import Mixtures
from bayesmix.data.schema import Rows, Schema
from bayesmix.posterior.groups.dips import measure_dips
from bayesmix.posterior.groups.merging import MOST_ROWS, PLAIN_GAP, Trees, subsample


def line(means, spreads=1.0, weights=1.0):
    means, spreads, weights = np.broadcast_arrays(*(np.array(a, float) for a in (means, spreads, weights)))
    return Mixtures(weights[None] / weights.sum(), means[None, :, None], spreads[None, :, None, None] ** 2)


def trees(mixtures, n_rows=1000, rows=None, n_classes=0):
    columns = tuple(map(str, range(mixtures.means.shape[2])))
    rows = None if rows is None else Rows(rows)
    return Trees.of(mixtures, mixtures.weights * n_rows, rows, Schema(columns, columns, True, {}), n_classes)


def counts(found):
    return found.shares.argmax(axis=1).tolist()


def dip(mixtures):
    """With rows at the means alone, whose own dip is endless."""
    return measure_dips(mixtures, 10 * mixtures.weights, mixtures.means[0], np.eye(2)[None]).depths[0, 0]


@pytest.mark.parametrize("apart", [3.0, 4.5, 8.0])
def test_the_dip_between_equal_gaussians_is_the_exact_one(apart):
    exact = np.log1p(np.exp(-(apart**2) / 2)) - np.log(2) + apart**2 / 8
    assert dip(line([0, apart])) == pytest.approx(exact, abs=1e-6)


def test_a_log_concave_pair_has_no_dip_and_a_shoulder_has_one():
    assert dip(line([0, 1.9])) == 0
    shoulder = line([0, 3], weights=[6, 1])
    assert (np.diff(shoulder.log_density(np.linspace(0.1, 3, 50)[:, None])) < 0).all()
    heights = shoulder.log_density(np.linspace(0, 3, 500)[:, None])
    exact = (np.linspace(heights[0], heights[-1], 500) - heights).max()
    # The ridgeline has only a few points, which can miss the bottom by a little.
    assert 0.9 * exact < dip(shoulder) <= exact


def test_the_ridgeline_turns_the_corner_that_a_straight_line_would_cut():
    scales = np.array([[np.diag([4, 0.01]), np.diag([0.01, 4])]])
    corner = Mixtures(np.full((1, 2), 0.5), np.array([[[2.0, 0], [0, 2]]]), scales)
    assert dip(corner) < 0.5


def test_rows_overrule_a_ripple_but_not_a_valley():
    tiles = line(np.arange(6) + 0.5, 0.28)
    flat = np.linspace(0, 6, 1200)[:, None]
    lumpy = (tiles.means[0] + 0.28 * stats.norm.ppf(np.linspace(0.0025, 0.9975, 200))).reshape(-1, 1)
    assert counts(trees(tiles, 1200, flat)) == [1]
    assert counts(trees(tiles, 1200, lumpy)) == [6]


def test_a_halo_does_not_hide_the_valley_between_two_groups():
    found = trees(line([-4, 4, 0], [1, 1, 8], [5, 5, 1]))
    assert found.gaps[0, 0] > max(PLAIN_GAP, 5 * found.gaps[0, 1])
    assert found.partitions[0, 1, 0] != found.partitions[0, 1, 1]


@pytest.mark.parametrize(("spread", "count"), [(3, 1), (30, 2)])
def test_a_far_wider_halo_is_a_group_and_a_long_tail_is_not(spread, count):
    assert counts(trees(line([0, 0], [1, spread], [460, 40]), 500)) == [count]


def test_a_distant_group_does_not_hide_the_near_ones():
    assert counts(trees(line([0, 5, 1000]))) == [3]


@pytest.mark.parametrize(("n_rows", "count"), [(20, 1), (1000, 2)])
def test_a_shallow_dip_needs_rows(n_rows, count):
    assert counts(trees(line([0, 2.6]), n_rows)) == [count]


@pytest.mark.parametrize(("size", "count"), [(3, 2), (30, 3)])
def test_a_few_rows_apart_are_strays_and_more_are_a_group(size, count):
    found = trees(line([0, 8, 30], weights=[500, 500, size]))
    assert counts(found) == [count]
    assert found.strays[0].tolist() == [False, False, count == 2]


def test_classes_stay_apart_however_they_overlap():
    found = trees(line([0, 0.5, 0.6]), n_classes=2)
    assert counts(found) == [2]
    assert found.partitions[0, 1, 0] != found.partitions[0, 1, 1]


def test_gaps_do_not_change_under_a_linear_map():
    rng = np.random.default_rng(0)
    roots, A = rng.normal(size=(1, 9, 3, 3)), rng.normal(size=(3, 3)) * [[1e-6], [1], [1e6]]
    before = Mixtures(
        np.full((1, 9), 1 / 9), 3 * rng.normal(size=(1, 9, 3)), roots @ roots.mT + np.eye(3) / 4
    )
    after = Mixtures(before.weights, before.means @ A.T + 5, A @ before.scales @ A.T)
    rows = before.sample(1000, rng)
    np.testing.assert_allclose(
        trees(after, rows=rows @ A.T + 5).gaps, trees(before, rows=rows).gaps, atol=1e-5
    )


def test_a_stack_with_padding_gives_what_each_mixture_gives_alone():
    means = np.array([[0.0, 99, 6], [0, 4, 9], [99, 3, 99]])
    weights = np.array([[0.5, 0, 0.5], [0.3, 0.3, 0.4], [0, 1, 0]])
    rows = line([0, 4, 6, 9]).sample(1000, np.random.default_rng(0))
    stack = trees(Mixtures(weights, means[..., None], np.ones((3, 3, 1, 1))), rows=rows)
    for at, used in enumerate(weights > 0):
        alone = trees(line(means[at, used], weights=weights[at, used]), rows=rows)
        assert stack.gaps[at, : used.sum() - 1] == pytest.approx(alone.gaps[0])
        assert stack.shares[at, : used.sum() + 1] == pytest.approx(alone.shares[0])


def test_clusters_that_never_touch_are_one_group_if_their_rows_are_neighbours():
    """Each of two groups in 12 columns is described by a Gaussian for each of 12 arbitrary parts."""
    rng, truth = np.random.default_rng(0), np.arange(720) % 2
    rows = rng.normal(size=(720, 12))
    parts = rows.argmax(axis=1) + 12 * truth
    rows[:, 0] += 8 * truth
    means = np.array([rows[parts == part].mean(axis=0) for part in range(24)])
    scales = np.array([np.cov(rows[parts == part].T) / 4 for part in range(24)])
    found = trees(Mixtures(np.bincount(parts)[None] / 720, means[None], scales[None]), 720, rows)
    assert counts(found) == [2] and np.ptp(found.partitions[0, 1].reshape(2, 12), axis=1).max() == 0


def test_a_small_distant_group_is_not_joined_by_its_long_links():
    mixtures = line([0, 30], weights=[2000, 12])
    rows = np.random.default_rng(0).normal(np.repeat([0, 30], [2000, 12]))[:, None]
    assert counts(trees(mixtures, 2012, rows)) == [2]


def test_a_level_is_surer_the_longer_it_lasts():
    two = [trees(line([0, apart]), 200).shares[0, 2] for apart in (2.2, 2.6, 3.0, 6.0)]
    assert two[0] < 0.5 and two[-1] == 1 and (np.diff(two) >= 0).all()


@pytest.mark.parametrize("weights", [[1.001, 1.001, 1.001], [5, 0, 2], [1e9, 2e9, 1e9]])
def test_a_subsample_repeats_rows_in_proportion_to_their_weights(weights):
    weights = np.array(weights, float)
    found = subsample(Rows(np.arange(3.0)[:, None], weights=weights)).values[:, 0].astype(int)
    assert len(found) == min(round(weights.sum()), MOST_ROWS)
    assert np.bincount(found, minlength=3) / len(found) == pytest.approx(weights / weights.sum())
