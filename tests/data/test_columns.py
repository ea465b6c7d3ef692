from pathlib import Path

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.data.columns import bookkeeping_reason, suspicion

RNG = np.random.default_rng(0)
SIX_DIGITS = RNG.choice(900_000, 300, replace=False) + 100_000.0
NEAR_1800 = RNG.normal(1800, 60, 300).round()


def test_row_names_of_a_subset_do_not_pass_for_clusters():
    rows = bm.read_table(Path(__file__).parent / "cases" / "r_subset_row_names.csv")
    fit = bm.EMMixture(range(1, 5), "EEE", random_state=0).fit(rows)
    assert "numbers the rows" in fit.notes_[0]
    assert (fit.columns_, fit.n_components_) == (["length", "mass"], 2)


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("Unnamed: 0", np.tile(np.arange(50.0), 2), "numbers the rows"),
        ("", np.array([4.0, 90, 17]), "numbers the rows"),
        ("customer", SIX_DIGITS, "an ID"),
        ("CustomerNumber", SIX_DIGITS.repeat(2), "an ID"),
        ("policy_no", SIX_DIGITS, "an ID"),
        ("year_built", NEAR_1800, "years"),
        ("birth_year", NEAR_1800 // 4 + 1520, "years"),
    ],
)
def test_bookkeeping_is_left_out(name, column, reason):
    assert reason in bookkeeping_reason(name, column)


@pytest.mark.parametrize(
    ("name", "column", "doubt"),
    [
        ("ref", SIX_DIGITS, "row numbers or IDs"),
        ("ref", SIX_DIGITS[:25], "row numbers or IDs"),
        ("x2", RNG.permutation(300) * 1.0, "row numbers or IDs"),
        ("income_year", NEAR_1800, "calendar years"),
        ("income_per_year", NEAR_1800, None),
        ("hours/yr", NEAR_1800 // 4 + 1520, None),
        ("platelet_number", RNG.normal(250_000, 40_000, 300).round(), None),
        ("price", RNG.lognormal(12, 0.5, 300).round(), None),
        ("customer_age", RNG.integers(18, 80, 300) * 1.0, None),
    ],
)
def test_other_columns_are_kept_with_a_note_if_in_doubt(name, column, doubt):
    assert (bookkeeping_reason(name, column), suspicion(column, name)) == (None, doubt)
