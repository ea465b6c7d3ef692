import numpy as np
import pytest

from bayesmix.data.recording import spread_over_cells
from bayesmix.data.sample import prepare
from tests.reference import two_groups

B, _ = two_groups()


@pytest.mark.parametrize(("step", "origin"), [(1, 0), (0.1, 0.05), (2.54, 1e4), (1e-9, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_a_coarse_grid_is_found_in_any_units(step, origin, seed):
    X = two_groups(seed)[0].round() * step + origin
    before, sample = X.copy(), prepare(X)
    assert (
        sample.schema.rounding == pytest.approx({"x0": step, "x1": step}) and "coarse grid" in sample.notes[0]
    )
    assert len(np.unique(sample.training[:, 0])) > 190 and (abs(sample.training - X) < step / 2).all()
    np.testing.assert_array_equal(X, before)
    np.testing.assert_array_equal(prepare(X).training, sample.training)


def test_a_fine_grid_is_only_recorded():
    sample = prepare(B.round(1))
    assert not sample.schema.rounding and sample.schema.ranges["x1"][2] == pytest.approx(0.1)


def test_uneven_steps_give_intervals_that_meet_and_stop_short_of_a_gap():
    rng = np.random.default_rng(0)
    logs = np.log(np.append(rng.geometric(0.5, 500), rng.poisson(128, 300)))
    sample = prepare(logs, intervals=True)
    low, high = sample.schema.recordings["x0"].bounds(np.log([1, 2, 3, np.exp(logs[:500].max()), 128]))
    assert (
        low[0] == -np.inf and high[:2] == pytest.approx(low[1:3]) and high[1] == pytest.approx(np.log(6) / 2)
    )
    assert (high - low)[3] < 0.3 and (high - low)[4] == pytest.approx(1 / 128, rel=0.01)
    assert ((sample.cells.low <= sample.training) & (sample.training <= sample.cells.high)).all()


def test_heaps_set_the_step_but_tight_groups_do_not():
    rng = np.random.default_rng(0)
    heights = rng.normal(170, 9, 1500)
    assert prepare(
        np.where(rng.random(1500) < 0.6, 5 * np.round(heights / 5), heights.round())
    ).schema.rounding == {"x0": 5}
    assert prepare(rng.normal(np.arange(1500) % 5 * 10, 0.4).round()).schema.rounding == {"x0": 1}


@pytest.mark.parametrize("seed", range(20))
def test_no_tie_reaches_a_sampler_as_a_point(seed):
    rng = np.random.default_rng(seed)
    n_rows, width = rng.choice([40, 300, 3000]), rng.choice([0.5, 3, 10, 50])
    counts = abs(rng.normal(rng.choice([0, 200]), width, (n_rows, 2)).round()) + 1
    X = [np.asarray, np.log, np.sqrt][seed % 3](counts)
    points, cells = prepare(X, intervals=True, log_columns=["x1"] if seed % 2 else None).spread
    exact = points if cells is None else cells.points
    for column in exact.T:
        assert np.unique(column[~np.isnan(column)], return_counts=True)[1].max(initial=0) <= 2
    assert cells is None or ((cells.low <= points) & (points <= cells.high)).all()


def test_spreading_restores_the_variance_and_keeps_empty_cells():
    exact = np.append(np.random.default_rng(0).normal(size=50_000), np.nan)
    spread = spread_over_cells(exact.round(), 1.0, np.random.default_rng(1))
    # Uniform jitter would add 1/6.
    assert np.isnan(spread[-1]) and np.nanvar(spread) == pytest.approx(np.nanvar(exact), abs=0.02)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [(None, {}), (2, {"x0": 2, "x1": 2}), ({"x1": 1}, {"x1": 1}), ([1, 0], {"x0": 1})],
)
def test_the_user_can_state_the_steps(rounding, expected):
    assert prepare(B.round(), rounding=rounding).schema.rounding == expected


@pytest.mark.parametrize("rounding", [-1, "coarse", {"z": 1}, [1, 1, 1], np.nan])
def test_bad_steps_are_refused(rounding):
    with pytest.raises(ValueError, match="must be 'auto'"):
        prepare(B, rounding=rounding)
