"""The lengths of a run: the plan's where they are left open, and else the user's."""

from itertools import product

import numpy as np
import pytest

from bayesmix.core.run import Run
from bayesmix.spec.plan import plan_for_rows


def lengths(n_rows, d=5, **given):
    plan = plan_for_rows(np.zeros((1, d)), None, None, n_rows)
    seconds = 10 * n_rows * plan.count * plan.row_seconds
    return plan.lengths(Run.of(0, None, False, **given), seconds, 1.0, 1, 10)


@pytest.mark.parametrize("d", [1, 10, 50])
def test_a_default_run_gets_shorter_as_its_sweeps_get_dearer(d):
    sweeps = [(draws + tune) * thin for draws, tune, thin in (lengths(10**power, d) for power in range(1, 8))]
    assert sweeps == sorted(sweeps, reverse=True) and sweeps[0] > 5 * sweeps[-1] >= 500


@pytest.mark.parametrize("n_rows", [50, 5000, 10**6])
def test_what_is_given_is_obeyed(n_rows):
    for draws, tune, thin in product([None, 7, 3000], [None, 0, 2000], [None, 1, 40]):
        found = lengths(n_rows, draws=draws, tune=tune, thin=thin)
        assert all(given in (None, each) for given, each in zip((draws, tune, thin), found, strict=True))


@pytest.mark.parametrize("n_rows", [50, 5000, 10**6])
def test_the_first_run_fits_in_max_sweeps(n_rows):
    for max_sweeps, draws, tune in product([60, 700, 5000], [None, 30], [None, 20]):
        found_draws, found_tune, thin = lengths(n_rows, draws=draws, tune=tune, max_sweeps=max_sweeps)
        assert 0 < (found_draws + found_tune) * thin <= max_sweeps
        assert draws in (None, found_draws) and tune in (None, found_tune)
