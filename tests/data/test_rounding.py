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
    assert not sample.schema.rounding and sample.grid == pytest.approx([0.1, 0.1])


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
